//! Reads the script's reply, one call at a time. `protocol::ReplyHeader` describes its layout.

use smallvec::SmallVec;

use super::{
    Packed, Record,
    input::Position,
    protocol::{EchoEntry, NEVER, READINGS_FOLLOW, ReadingEntry, ReplyHeader, WRONG_CALENDAR},
};
use crate::{
    counters::{Cause, Counter, Fit, Op, Outcome, Plan, Reading},
    limit::{Millionths, Millis, WHOLE},
    storage::{Key, StoreError},
};

pub struct Reply<'a> {
    /// The time at which the calls were decided.
    pub now: Millis,
    /// The same in microseconds, which puts the runs of one server in order.
    pub micros: u64,
    keys: &'a [Key],
    /// The counters of the calls that have not been read yet.
    order: &'a [Position],
    /// The parts that have not been read yet.
    parts: &'a [Vec<u8>],
    /// The keys of the call that was read last, with their values as it left them.
    values: SmallVec<[(&'a Key, &'a [u8]); 4]>,
}

fn malformed() -> StoreError {
    StoreError::failed("the script's reply is malformed")
}

impl<'a> Reply<'a> {
    pub fn new(packed: &'a Packed, parts: &'a [Vec<u8>]) -> Result<Self, StoreError> {
        let (header, parts) = parts.split_first().ok_or_else(malformed)?;
        let ReplyHeader { now } = ReplyHeader::take(&mut &header[..]).ok_or_else(malformed)?;
        Ok(Self {
            now: now as Millis,
            micros: (now * 1000.0).round() as u64,
            keys: &packed.keys,
            order: &packed.order,
            parts,
            values: SmallVec::new(),
        })
    }

    /// Reads the next call, which must be that of this plan.
    pub fn next_outcome(&mut self, plan: &Plan) -> Result<Outcome, StoreError> {
        self.values.clear();
        let order = self.order.split_off(..plan.counters.len()).ok_or_else(malformed)?;
        let mut readings = vec![Reading::default(); order.len()];
        let first_part = self.parts.first().ok_or_else(malformed)?;
        let periods_are_right = match first_part.strip_prefix(&[READINGS_FOLLOW]) {
            None => self.read_plain_call(plan, order, &mut readings).map(|()| true),
            Some(entries) => {
                self.parts = &self.parts[1..];
                self.read_steps(entries, plan, order, &mut readings)
            }
        };
        match periods_are_right.ok_or_else(malformed)? {
            true => Ok(Outcome { readings }),
            false => Err(StoreError::WrongCalendar { store_time: self.now }),
        }
    }

    /// Gives a key's value as the call that was read last has left it. It is empty if there is
    /// none.
    pub fn value_of(&self, key: &Key) -> &'a [u8] {
        self.values.iter().find(|(known, _)| *known == key).map_or(&[], |(_, value)| value)
    }

    /// A plain call that has passed needs no readings, since the new values of its keys tell all.
    fn read_plain_call(
        &mut self,
        plan: &Plan,
        order: &[Position],
        readings: &mut [Reading],
    ) -> Option<()> {
        for positions in order.chunk_by(|one, other| one.key == other.key) {
            let value = self.read_value(positions[0].key)?;
            let mut records = Record::all_in(value).peekable();
            for position in positions {
                let place = usize::from(position.place_in_plan);
                let counter = &plan.counters[place];
                // A check leaves no record if nothing is used.
                let record = records.next_if(|record| record.id == counter.id);
                let added = if counter.op == Op::Check { 0 } else { counter.amount };
                // What counts whether or not the call passes is never given back.
                let taken = if counter.extras().is_unconditional { 0 } else { added };
                readings[place] = Reading {
                    used: record.as_ref().map_or(0, |record| record.used),
                    full_in: record.map_or(0, |record| record.ends.saturating_sub(self.now)),
                    taken,
                    change: added as i64,
                    ..self.blank_reading(counter)
                };
            }
        }
        Some(())
    }

    /// Returns false if the call had the wrong periods for a quota.
    fn read_steps(
        &mut self,
        mut entries: &[u8],
        plan: &Plan,
        order: &[Position],
        readings: &mut [Reading],
    ) -> Option<bool> {
        let mut periods_are_right = true;
        for position in order.iter().rev() {
            let place = usize::from(position.place_in_plan);
            let entry = ReadingEntry::take(&mut entries)?;
            let causes = [
                Cause::Cooldown,
                Cause::Share,
                Cause::Deadline,
                Cause::CutOff,
                Cause::Priority,
                Cause::Shrunk,
            ];
            periods_are_right &= entry.wait != WRONG_CALENDAR;
            readings[place] = Reading {
                used: entry.used as u64,
                full_in: (entry.empty_at as Millis).saturating_sub(self.now),
                fit: match entry.wait {
                    0.0 => Fit::Now,
                    NEVER => Fit::Never,
                    wait => Fit::After(wait as Millis),
                },
                cause: causes.into_iter().find(|&it| it as u8 == entry.cause).unwrap_or_default(),
                taken: entry.taken as u64,
                change: entry.change as i64,
                delay: entry.delay as Millis,
                shrunk_by: ((1.0 - entry.fraction) * f64::from(WHOLE)).round() as Millionths,
                is_repeat: entry.is_repeat,
                is_repeat_of_peer: entry.is_repeat_of_peer,
                ..self.blank_reading(&plan.counters[place])
            };
        }
        while let Some(EchoEntry { key }) = EchoEntry::take(&mut entries) {
            self.read_value(key)?;
        }
        Some(periods_are_right)
    }

    fn blank_reading(&self, counter: &Counter) -> Reading {
        let extras = counter.extras.as_deref();
        Reading {
            at: self.now,
            shadow: extras.is_some_and(|extras| extras.shadow),
            alternative: extras.is_some_and(|extras| extras.alternative),
            ..Reading::default()
        }
    }

    /// Reads the next part, as the value of the key with this number.
    fn read_value(&mut self, key: u16) -> Option<&'a [u8]> {
        let value = &self.parts.split_off_first()?[..];
        self.values.push((self.keys.get(usize::from(key) - 1)?, value));
        Some(value)
    }
}
