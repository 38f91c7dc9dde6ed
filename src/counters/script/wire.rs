//! The bytes that the script reads and writes. Lua unpacks these far faster than Redis hands it
//! separate arguments.

use bytes::{Buf, BufMut};
use foldhash::{HashMap, HashMapExt};

use crate::{
    counters::{Action, Cause, Counter, Extras, Fit, Late, Op, Outcome, Plan, Reading},
    limit::{Kind, MAX_AMOUNT, Millis},
    storage::{Key, StoreError},
};

/// The script gets the two quota periods from this long ago on, so that a call near a boundary
/// finds its period among them even if the store's clock differs a little from ours.
const CALENDAR_MARGIN: Millis = 500;
/// In place of an operation: a step's own fields follow.
const STEP: u8 = 255;
/// Added to an action: a new time follows.
const LATER: u8 = 128;
const NEVER: f64 = -1.0;
const WRONG_CALENDAR: f64 = -2.0;

/// Whether the counter needs steps.lua.
fn is_step(plan: &Plan, counter: &Counter) -> bool {
    counter.extras.is_some()
        || !counter.op.asks()
        || counter.amount == 0
        || plan.idempotency_key.is_some()
        || matches!(plan.action, Action::GiveBack(_))
}

/// The script's input.
pub struct Packed {
    pub keys: Vec<Key>,
    /// Each key's place in `keys`, counted from 1.
    key_numbers: HashMap<Key, u16>,
    pub bytes: Vec<u8>,
}

impl Packed {
    /// The place of one of the batch's keys in `keys`.
    pub fn place_of(&self, key: &Key) -> usize {
        usize::from(self.key_numbers[key]) - 1
    }
}

pub struct Packer {
    keys: Vec<Key>,
    key_numbers: HashMap<Key, u16>,
    bytes: Vec<u8>,
    our_time: Millis,
}

impl Packer {
    /// The script goes by `our_time` if that `is_manual`, and otherwise by the store's clock. With
    /// `echo`, the reply has the keys' values.
    pub fn new(
        our_time: Millis,
        is_manual: bool,
        echo: bool,
        calls: usize,
        counters: usize,
    ) -> Self {
        let mut bytes = Vec::with_capacity(12 + 5 * calls + 49 * counters);
        bytes.put_f64_le(our_time as f64);
        bytes.put_slice(&[is_manual.into(), echo.into()]);
        bytes.put_u16_le(calls as u16);
        Self {
            keys: Vec::with_capacity(calls),
            key_numbers: HashMap::with_capacity(calls),
            bytes,
            our_time,
        }
    }

    /// For a clock that is manual, and does not go back within a batch.
    pub fn add_at(&mut self, plan: &Plan, now: Millis) {
        let is_later = std::mem::replace(&mut self.our_time, now) != now;
        self.add_call(plan, now, is_later);
    }

    pub fn add(&mut self, plan: &Plan, store_time: Option<Millis>) {
        let calendar_time = store_time.unwrap_or(self.our_time.saturating_sub(CALENDAR_MARGIN));
        self.add_call(plan, calendar_time, false);
    }

    fn add_call(&mut self, plan: &Plan, calendar_time: Millis, is_later: bool) {
        let action = match plan.action {
            Action::Apply => 1,
            Action::Look => 2,
            Action::GiveBack(_) => 3,
        };
        self.bytes.put_u8(if is_later { action + LATER } else { action });
        self.bytes.put_u16_le(plan.counters.len() as u16);
        self.key(plan.retry_key().as_ref());
        if is_later {
            self.numbers([self.our_time]);
        }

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
        let extras = counter.extras();
        let Extras { note, client_key, cooldown, max_delay, weight, .. } = extras;
        let rate = counter.limit.rate;
        self.bytes.put_slice(&[
            if charge.is_some() { 0 } else { counter.op as u8 },
            extras.shadow.into(),
            extras.alternative.into(),
            extras.insists.into(),
            extras.was_granted.into(),
            cooldown.is_some().into(),
            extras.late.is_some().into(),
        ]);
        self.key(note.as_ref());
        self.key(client_key.as_ref());
        self.numbers([cooldown.unwrap_or(0), max_delay, weight, rate.count, rate.period.length()]);
        if let Some(Reading { at, full_in, used, delay, .. }) = charge {
            self.numbers([at, at + full_in, used, at + delay]);
        } else if let Some(Late { at, due, total, loss, empty_at }) = extras.late {
            self.numbers([at, due, total, loss.into(), empty_at]);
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

    pub fn finish(self) -> Packed {
        Packed { keys: self.keys, key_numbers: self.key_numbers, bytes: self.bytes }
    }
}

fn settings(counter: &Counter, calendar_time: Millis) -> [u64; 3] {
    let rate = counter.limit.rate;
    if counter.limit.kind != Kind::Quota {
        return [rate.period.length(), rate.count, 0];
    }
    // A late operation belongs to the period that ends when it is due, whatever the calendar.
    if let Some(late) = counter.extras.as_ref().and_then(|extras| extras.late) {
        return [0, late.due, MAX_AMOUNT];
    }
    let first = counter.calendar.around(rate.period, calendar_time);
    [first.start, first.end, counter.calendar.around(rate.period, first.end).end]
}

/// Doubles: the time, then three for each counter and four more for each step. A call's
/// counters come last first. An echo follows: the length of each key's value, then the values.
pub struct Reply<'a> {
    pub now: Millis,
    /// The same in microseconds, which puts the runs of one server in order.
    pub micros: u64,
    rest: &'a [u8],
    echo: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn new<'p>(
        bytes: &'a [u8],
        plans: impl Iterator<Item = &'p Plan>,
    ) -> Result<Self, StoreError> {
        let numbers = plans
            .flat_map(|plan| plan.counters.iter().map(|it| if is_step(plan, it) { 7 } else { 3 }));
        let (mut rest, echo) = bytes
            .split_at_checked(8 * (1 + numbers.sum::<usize>()))
            .ok_or_else(|| StoreError::failed("the script's reply is too short"))?;
        let time = rest.get_f64_le();
        Ok(Self { now: time as Millis, micros: (time * 1000.0).round() as u64, rest, echo })
    }

    /// As the run left them. A key that is not there has an empty one.
    pub fn values(&self, keys: usize) -> impl Iterator<Item = &'a [u8]> {
        let (mut lengths, mut values) = self.echo.split_at_checked(8 * keys).unwrap_or_default();
        std::iter::from_fn(move || values.split_off(..lengths.try_get_f64_le().ok()? as usize))
    }

    pub fn next_outcome(&mut self, plan: &Plan) -> Result<Outcome, StoreError> {
        let mut wrong_calendar = false;
        let mut read = |counter: &Counter| {
            let [used, full_at, wait] = self.numbers();
            let asked = if counter.op == Op::Check { 0.0 } else { counter.amount as f64 };
            let [taken, delay, cause, change] =
                if is_step(plan, counter) { self.numbers() } else { [asked, 0.0, 0.0, asked] };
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
                change: change as i64,
                delay: delay as Millis,
                degraded: false,
            }
        };
        let mut readings: Vec<Reading> = plan.counters.iter().rev().map(&mut read).collect();
        readings.reverse();
        if wrong_calendar {
            return Err(StoreError::WrongCalendar { store_time: self.now });
        }
        let mut outcome = Outcome { readings };
        if plan.action != Action::Apply || !outcome.fits() {
            let readings = outcome.readings.iter_mut().zip(&plan.counters);
            readings
                .filter(|(_, it)| !is_step(plan, it))
                .for_each(|(reading, _)| reading.change = 0);
        }
        Ok(outcome)
    }

    fn numbers<const N: usize>(&mut self) -> [f64; N] {
        [(); N].map(|()| self.rest.get_f64_le())
    }
}
