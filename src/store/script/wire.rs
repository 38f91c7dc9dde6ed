//! The bytes that the script reads and writes. Lua unpacks these far faster than Redis hands it
//! separate arguments.

use bytes::{Buf, BufMut};
use foldhash::{HashMap, HashMapExt};

use crate::{
    limit::{Kind, MAX_AMOUNT, Millis},
    store::{
        Action, Cause, Counter, Extras, Fit, Key, Op, Outcome, Plan, Reading, StoreError,
        clock::system_time,
    },
};

/// The script gets the two quota periods from this long ago on, so that a call near a boundary
/// finds its period among them even if the store's clock differs a little from ours.
const CALENDAR_MARGIN: Millis = 500;
/// In place of an operation: a step's own fields follow.
const STEP: u8 = 255;
const NEVER: f64 = -1.0;
const WRONG_CALENDAR: f64 = -2.0;

/// Whether the counter needs steps.lua.
fn is_step(plan: &Plan, counter: &Counter) -> bool {
    counter.extras.is_some()
        || !counter.op.asks()
        || counter.amount == 0
        || plan.once.is_some()
        || matches!(plan.action, Action::GiveBack(_))
}

pub struct Packer {
    keys: Vec<Key>,
    key_numbers: HashMap<Key, u16>,
    bytes: Vec<u8>,
    our_time: Millis,
}

impl Packer {
    /// With no `manual_time`, the store's clock serves.
    pub fn new(manual_time: Option<Millis>, calls: usize, counters: usize) -> Self {
        let mut bytes = Vec::with_capacity(10 + 5 * calls + 49 * counters);
        bytes.put_f64_le(manual_time.unwrap_or(0) as f64);
        bytes.put_u16_le(calls as u16);
        let our_time = manual_time.unwrap_or_else(system_time);
        Self {
            keys: Vec::with_capacity(calls),
            key_numbers: HashMap::with_capacity(calls),
            bytes,
            our_time,
        }
    }

    pub fn add(&mut self, plan: &Plan, store_time: Option<Millis>) {
        self.bytes.put_u8(match plan.action {
            Action::Apply => 1,
            Action::Look => 2,
            Action::GiveBack(_) => 3,
        });
        self.bytes.put_u16_le(plan.counters.len() as u16);
        self.key(plan.once_key().as_ref());
        let calendar_time = store_time.unwrap_or(self.our_time.saturating_sub(CALENDAR_MARGIN));

        for (place, counter) in plan.counters.iter().enumerate() {
            let charge = match &plan.action {
                Action::GiveBack(charge) => Some(charge.readings[place]),
                _ => None,
            };
            let is_step = is_step(plan, counter);
            self.key(Some(&counter.key));
            self.bytes.put_slice(&counter.id.0);
            self.bytes.put_slice(&[
                counter.limit.kind.code(),
                if is_step { STEP } else { counter.op as u8 },
            ]);
            // Rounded to a double, one more than the largest size would equal it, and fit.
            let amount = if counter.amount > MAX_AMOUNT { u64::MAX } else { counter.amount };
            let ahead = counter.extras.as_ref().map_or(0, |extras| extras.ahead);
            self.bytes.put_f64_le(counter.limit.size() as f64 - ahead as f64);
            self.numbers([charge.map_or(amount, |reading| reading.taken)]);
            self.numbers(settings(counter, calendar_time));
            if is_step {
                self.step(counter, charge);
            }
        }
    }

    /// A give-back has operation 0, and the receipt of its charge.
    fn step(&mut self, counter: &Counter, charge: Option<Reading>) {
        let extras = counter.extras.as_deref().copied().unwrap_or_default();
        let Extras { note, client_key, cooldown, max_delay, weight, .. } = extras;
        let rate = counter.limit.rate;
        self.bytes.put_slice(&[
            if charge.is_some() { 0 } else { counter.op as u8 },
            extras.shadow.into(),
            extras.alternative.into(),
            extras.insists.into(),
            cooldown.is_some().into(),
        ]);
        self.key(note.as_ref());
        self.key(client_key.as_ref());
        self.numbers([cooldown.unwrap_or(0), max_delay, weight, rate.count, rate.period.length()]);
        if let Some(Reading { at, full_in, used, delay, .. }) = charge {
            self.numbers([at, at + full_in, used, at + delay]);
        }
    }

    /// As its place in KEYS, or 0.
    fn key(&mut self, key: Option<&Key>) {
        let number = match key {
            None => 0,
            // A client's counters mostly follow one another, and this spares their hashing.
            Some(key) if self.keys.last() == Some(key) => self.keys.len() as u16,
            Some(key) => *self.key_numbers.entry(*key).or_insert_with(|| {
                self.keys.push(*key);
                self.keys.len() as u16
            }),
        };
        self.bytes.put_u16_le(number);
    }

    fn numbers<const N: usize>(&mut self, numbers: [u64; N]) {
        for number in numbers {
            self.bytes.extend_from_slice(&(number as f64).to_le_bytes());
        }
    }

    pub fn finish(self) -> (Vec<Key>, Vec<u8>) {
        (self.keys, self.bytes)
    }
}

fn settings(counter: &Counter, calendar_time: Millis) -> [u64; 3] {
    let rate = counter.limit.rate;
    if counter.limit.kind != Kind::Quota {
        return [rate.period.length(), rate.count, 0];
    }
    let first = counter.calendar.around(rate.period, calendar_time);
    [first.start, first.end, counter.calendar.around(rate.period, first.end).end]
}

/// Doubles: the time, then three for each counter and three more for each step. A call's
/// counters come last first.
pub struct Reply<'a> {
    now: Millis,
    rest: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn new<'p>(
        mut bytes: &'a [u8],
        plans: impl Iterator<Item = &'p Plan>,
    ) -> Result<Self, StoreError> {
        let numbers = plans
            .flat_map(|plan| plan.counters.iter().map(|it| if is_step(plan, it) { 6 } else { 3 }));
        (bytes.len() == 8 * (1 + numbers.sum::<usize>()))
            .then(|| Self { now: bytes.get_f64_le() as Millis, rest: bytes })
            .ok_or_else(|| StoreError::failed("the script's reply has the wrong length"))
    }

    pub fn next_outcome(&mut self, plan: &Plan) -> Result<Outcome, StoreError> {
        let mut wrong_calendar = false;
        let mut read = |counter: &Counter| {
            let [used, full_at, wait] = self.numbers();
            let asked = if counter.op == Op::Check { 0.0 } else { counter.amount as f64 };
            let [taken, delay, cause] =
                if is_step(plan, counter) { self.numbers() } else { [asked, 0.0, 0.0] };
            wrong_calendar |= wait == WRONG_CALENDAR;
            Reading {
                at: self.now,
                used: used as u64,
                full_in: (full_at as Millis).saturating_sub(self.now),
                fit: match wait {
                    0.0 => Fit::Now,
                    NEVER => Fit::Never,
                    wait => Fit::After(wait as Millis),
                },
                cause: match cause as u8 {
                    1 => Cause::Cooldown,
                    2 => Cause::Share,
                    3 => Cause::Deadline,
                    _ => Cause::Full,
                },
                shadow: counter.extras.as_ref().is_some_and(|extras| extras.shadow),
                alternative: counter.extras.as_ref().is_some_and(|extras| extras.alternative),
                taken: taken as u64,
                delay: delay as Millis,
            }
        };
        let mut readings: Vec<Reading> = plan.counters.iter().rev().map(&mut read).collect();
        readings.reverse();
        if wrong_calendar {
            return Err(StoreError::WrongCalendar { store_time: self.now });
        }
        Ok(Outcome { readings })
    }

    fn numbers(&mut self) -> [f64; 3] {
        [(); 3].map(|()| self.rest.get_f64_le())
    }
}
