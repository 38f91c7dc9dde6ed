//! Packs calls into one run of decide.lua, and hands each caller its part of the reply.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use foldhash::{HashMap, HashMapExt};
use tokio::sync::oneshot;

use super::{
    Action, Clock, Counter, Fit, Key, Outcome, Plan, Reading, StoreError, clock::system_time,
};
use crate::limit::{Kind, MAX_AMOUNT, Millis};

pub const SOURCE: &str = include_str!("decide.lua");

/// Keeps one run near a millisecond, and its reply within the 8,000 values that Lua can unpack.
const MAX_BATCH_COUNTERS: usize = 512;
/// The script gets the two quota periods from this long ago on, so that a call near a boundary
/// finds its period among them even if the store's clock differs a little from ours.
const CALENDAR_MARGIN: Millis = 500;
const NEVER: f64 = -1.0;
const WRONG_CALENDAR: f64 = -2.0;

/// A plan on its way to the script.
pub struct Job {
    pub plan: Arc<Plan>,
    /// The store's time, where an earlier try showed that ours is too far from it.
    pub store_time: Option<Millis>,
    pub reply: oneshot::Sender<Result<Outcome, StoreError>>,
}

impl Job {
    pub fn answer(self, result: Result<Outcome, StoreError>) {
        // The caller may have left.
        let _ = self.reply.send(result);
    }
}

/// The jobs of one run.
pub struct Batch {
    jobs: Vec<Job>,
    counters: usize,
}

impl Batch {
    /// Groups jobs in order, starting a new batch wherever `may_share` says no.
    pub fn group(
        jobs: impl IntoIterator<Item = Job>,
        may_share: impl Fn(&Job, &Job) -> bool,
    ) -> Vec<Self> {
        let mut batches: Vec<Self> = Vec::new();
        for job in jobs {
            let counters = job.plan.counters.len();
            match batches.last_mut() {
                Some(batch)
                    if batch.counters + counters <= MAX_BATCH_COUNTERS
                        && may_share(&batch.jobs[0], &job) =>
                {
                    batch.counters += counters;
                    batch.jobs.push(job);
                }
                _ => batches.push(Self { jobs: vec![job], counters }),
            }
        }
        batches
    }

    /// The script's KEYS and its one argument.
    pub fn pack(&self, clock: &Clock) -> (Vec<&Key>, Vec<u8>) {
        let manual_time = clock.manual_time();
        let our_time = manual_time.unwrap_or_else(system_time);
        let mut keys = Vec::with_capacity(self.jobs.len());
        let mut key_numbers = HashMap::with_capacity(self.jobs.len());
        let mut packed = Vec::with_capacity(10 + 3 * self.jobs.len() + 48 * self.counters);

        packed.put_f64_le(manual_time.unwrap_or(0) as f64);
        packed.put_u16_le(self.jobs.len() as u16);
        for Job { plan, store_time, .. } in &self.jobs {
            packed.put_u8(match plan.action {
                Action::Charge => 1,
                Action::Look => 2,
                Action::Refund => 3,
                Action::GiveBack(_) => 4,
            });
            packed.put_u16_le(plan.counters.len() as u16);
            let calendar_time = store_time.unwrap_or(our_time.saturating_sub(CALENDAR_MARGIN));
            for (index, counter) in plan.counters.iter().enumerate() {
                packed.put_u16_le(*key_numbers.entry(&counter.key).or_insert_with(|| {
                    keys.push(&counter.key);
                    keys.len() as u16
                }));
                pack_counter(&mut packed, counter, calendar_time);
                if let Action::GiveBack(charge) = &plan.action {
                    let Reading { used, full_in, .. } = charge.readings[index];
                    pack_numbers(&mut packed, [charge.now, charge.now + full_in, used]);
                }
            }
        }
        (keys, packed)
    }

    pub fn answer(self, mut reply: &[u8]) {
        if reply.len() != 8 * (1 + 3 * self.counters) {
            return self.fail(&StoreError::failed("the script's reply has the wrong length"));
        }
        let now = reply.get_f64_le() as Millis;
        for job in self.jobs {
            let (own, rest) = reply.split_at(8 * 3 * job.plan.counters.len());
            reply = rest;
            let readings = own.chunks_exact(8 * 3).map(|bytes| unpack_reading(bytes, now));
            let outcome =
                readings.collect::<Result<_, _>>().map(|readings| Outcome { now, readings });
            job.answer(outcome);
        }
    }

    pub fn fail(self, error: &StoreError) {
        for job in self.jobs {
            job.answer(Err(error.clone()));
        }
    }
}

fn pack_counter(packed: &mut Vec<u8>, counter: &Counter, calendar_time: Millis) {
    let Counter { id, limit, amount, .. } = *counter;
    // Rounded to a double, one more than the largest size would equal it, and fit.
    let amount = if amount > MAX_AMOUNT { u64::MAX } else { amount };
    let period = limit.rate.period;
    packed.put_slice(&id.0);
    packed.put_u8(limit.kind.code());
    pack_numbers(packed, [limit.size(), amount]);
    let settings = match limit.kind {
        Kind::SlidingWindow | Kind::TokenBucket { .. } => [period.length(), limit.rate.count, 0],
        Kind::Quota => {
            let first = period.around(calendar_time);
            [first.start, first.end, period.around(first.end).end]
        }
    };
    pack_numbers(packed, settings);
}

fn pack_numbers<const N: usize>(packed: &mut Vec<u8>, numbers: [u64; N]) {
    for number in numbers {
        packed.extend_from_slice(&(number as f64).to_le_bytes());
    }
}

fn unpack_reading(mut bytes: &[u8], now: Millis) -> Result<Reading, StoreError> {
    let used = bytes.get_f64_le() as u64;
    let full_in = (bytes.get_f64_le() as Millis).saturating_sub(now);
    let fit = match bytes.get_f64_le() {
        0.0 => Fit::Now,
        NEVER => Fit::Never,
        WRONG_CALENDAR => return Err(StoreError::WrongCalendar { store_time: now }),
        wait => Fit::After(wait as Millis),
    };
    Ok(Reading { used, full_in, fit })
}
