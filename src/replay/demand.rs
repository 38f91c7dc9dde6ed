//! Measures what a client asks of a limit, whether its calls pass or not.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::{
    limit::{Kind, Limit, Millis, Rate},
    storage::Key,
};

/// A window's hits are grouped as the service groups them.
const SLOTS_PER_WINDOW: u64 = 32;

/// What one client asked of one limit.
#[derive(Default)]
pub struct Demand {
    /// The limit's index in the tally.
    pub limit: usize,
    pub refusals: u64,
    /// The size that the limit would have needed to refuse none of its calls.
    pub peak: u64,
    /// The counter of a limit that has no `per`.
    counter: UnboundedCounter,
    /// The counters of a limit that has `per`, by key.
    per_key: HashMap<Key, UnboundedCounter>,
}

/// A counter with no size, which is charged every call.
#[derive(Default)]
struct UnboundedCounter {
    /// The amount in use. For a bucket, it is multiplied by the length of the period.
    used: u128,
    /// The time from which nothing is in use any more.
    ends: Millis,
    /// The time of the last charge.
    at: Millis,
    /// A window's hits, oldest first, each group with the time at which it comes back.
    slots: VecDeque<(Millis, u64)>,
}

impl Demand {
    /// Starts measuring the limit that has this index in the tally.
    pub fn of(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Charges a call. `key` names the counter of a limit with `per`, and `period_end` is called
    /// when a quota starts a new period. Unless the amount `stays`, it needs room only for an
    /// instant, as a hit does that `count` gives back.
    pub fn add(
        &mut self,
        limit: &Limit,
        key: Option<Key>,
        at: Millis,
        amount: u64,
        stays: bool,
        period_end: impl FnOnce() -> Millis,
    ) {
        // Counters that have run out are dropped before the map would grow.
        if key.is_some() && self.per_key.len() == self.per_key.capacity() {
            self.per_key.retain(|_, counter| counter.ends > at);
            self.per_key.reserve(self.per_key.len());
        }
        let counter = key.map_or(&mut self.counter, |key| self.per_key.entry(key).or_default());
        let kept = if stays { amount } else { 0 };
        let used = counter.charge(limit, at, kept, period_end) + u128::from(amount - kept);
        self.peak = self.peak.max(used.try_into().unwrap_or(u64::MAX));
    }
}

impl UnboundedCounter {
    /// Adds the amount, and returns how much is then in use.
    fn charge(
        &mut self,
        limit: &Limit,
        at: Millis,
        amount: u64,
        period_end: impl FnOnce() -> Millis,
    ) -> u128 {
        let Rate { count, period } = limit.rate;
        let length = period.length();
        let since = at - std::mem::replace(&mut self.at, at);
        match limit.kind {
            Kind::Quota => {
                if at >= self.ends {
                    self.used = 0;
                    self.ends = period_end();
                }
                self.used += u128::from(amount);
                self.used
            }
            Kind::TokenBucket { .. } | Kind::Pace { .. } => {
                let left = self.used.saturating_sub(u128::from(since) * u128::from(count));
                self.used = left.saturating_add(u128::from(amount) * u128::from(length));
                let drained =
                    self.used.checked_div(count.into()).and_then(|wait| wait.try_into().ok());
                self.ends = drained.map_or(Millis::MAX, |wait: Millis| wait.saturating_add(at + 1));
                self.used.div_ceil(length.into())
            }
            Kind::SlidingWindow | Kind::Concurrent => {
                while let Some(&(_, hits)) = self.slots.front().filter(|(ends, _)| *ends <= at) {
                    self.used -= u128::from(hits);
                    self.slots.pop_front();
                }
                let slot_of = |time: Millis| time / length.div_ceil(SLOTS_PER_WINDOW);
                self.ends = at + length;
                match self.slots.back_mut().filter(|(ends, _)| slot_of(*ends) == slot_of(self.ends))
                {
                    Some(slot) => *slot = (self.ends, slot.1.saturating_add(amount)),
                    None => self.slots.push_back((self.ends, amount)),
                }
                self.used += u128::from(amount);
                self.used
            }
        }
    }
}
