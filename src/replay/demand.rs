//! What a client asks of a limit, whether its calls pass or not.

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
    /// A place in the tally's limits.
    pub limit: usize,
    pub refusals: u64,
    /// The size that the limit would have needed to refuse none of its calls.
    pub peak: u64,
    own: Load,
    /// For a limit with `per`, each of its counters.
    others: HashMap<Key, Load>,
}

/// A counter with no size, which is charged every call.
#[derive(Default)]
struct Load {
    /// In a bucket, it is multiplied by the length of the period.
    used: u128,
    /// When nothing is used any more.
    ends: Millis,
    /// The time of the last charge.
    at: Millis,
    /// A window's hits, oldest first, each group with the time at which it comes back.
    slots: VecDeque<(Millis, u64)>,
}

impl Demand {
    pub fn of(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// `key` names the counter of a limit with `per`. `period_end` is asked when a quota's period
    /// has run out.
    pub fn add(
        &mut self,
        (limit, key): (&Limit, Option<Key>),
        (at, amount): (Millis, u64),
        period_end: impl FnOnce() -> Millis,
    ) {
        if key.is_some() && self.others.len() == self.others.capacity() {
            self.others.retain(|_, load| load.ends > at);
            self.others.reserve(self.others.len());
        }
        let load = key.map_or(&mut self.own, |key| self.others.entry(key).or_default());
        let used = load.charge(limit, at, amount, period_end);
        self.peak = self.peak.max(used.try_into().unwrap_or(u64::MAX));
    }
}

impl Load {
    /// Returns what is used afterwards.
    fn charge(
        &mut self,
        limit: &Limit,
        at: Millis,
        amount: u64,
        period_end: impl FnOnce() -> Millis,
    ) -> u128 {
        let Rate { count, period } = limit.rate;
        let (length, since) = (period.length(), at - std::mem::replace(&mut self.at, at));
        match limit.kind {
            Kind::Quota => {
                if at >= self.ends {
                    (self.used, self.ends) = (0, period_end());
                }
                self.used += u128::from(amount);
                self.used
            }
            Kind::TokenBucket { .. } | Kind::Pace { .. } => {
                let left = self.used.saturating_sub(u128::from(since) * u128::from(count));
                self.used = left.saturating_add(u128::from(amount) * u128::from(length));
                let drained = self.used.checked_div(count.into()).and_then(|it| it.try_into().ok());
                self.ends = drained.map_or(Millis::MAX, |it: Millis| it.saturating_add(at + 1));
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
