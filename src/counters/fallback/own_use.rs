//! What part of a counter's usage has come through this replica. That decides the replica's share
//! of the limit while Redis is away.
//!
//! Shares must add up to no more than twice the limit, though replicas cannot ask each other. Even
//! shares add up to once the limit. The rest goes either to the one replica that has taken all of
//! what is used, or to replicas by what they carried in the last period.

use serde::{Deserialize, Serialize};

use crate::{
    counters::{Counter, Reading, debts::refills},
    limit::{Kind, Limit, Millis},
};

/// One call through a replica says little about where the next thousand will go. So each call that
/// supports it multiplies by this the size of limit that the replica may claim for itself.
const CLAIM_PER_CALL: f64 = 10.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnUse {
    /// Usage is summed over intervals of one period, which for a quota are its own periods.
    pub interval_ends: Millis,
    /// How much of what is used now has certainly come through this replica. For a bucket, the
    /// time at which that much has refilled.
    own: f64,
    /// What this replica has taken in this interval.
    taken: f32,
    /// What a bucket had used as the interval began, and the most that this has risen since.
    used_at_start: f32,
    rise: f32,
    /// What this replica took in the interval before, as a part of all that could be taken in it.
    carried: f32,
    /// The calls through this replica since nothing was last used.
    calls: u8,
    /// All usage was this replica's at the last reading.
    is_alone: bool,
    /// A lease has been taken through one replica and released through another.
    has_mixed_leases: bool,
}

impl OwnUse {
    /// Takes note of what Redis has answered for the counter.
    pub fn note(&mut self, counter: &Counter, reading: &Reading) {
        let Limit { kind, rate } = counter.limit;
        let period = rate.period.length();
        let late = counter.extras.as_ref().and_then(|extras| extras.late);
        let at = match late {
            Some(late) if kind == Kind::SlidingWindow => late.due.saturating_sub(period),
            _ => reading.at,
        };
        let (used, change) = (reading.used as f64, reading.change as f64);
        if at >= self.interval_ends && (reading.used > 0 || kind != Kind::Quota) {
            self.begin_interval(&counter.limit, at, reading);
        }
        if used <= change {
            self.calls = 0;
        }
        self.calls = self.calls.saturating_add((change > 0.0).into());
        self.rise = self.rise.max(used as f32 - self.used_at_start);

        let is_in_interval = at + period >= self.interval_ends;
        self.taken += if is_in_interval { change as f32 } else { 0.0 };
        self.is_alone = match kind {
            Kind::SlidingWindow | Kind::Quota => {
                self.own += if is_in_interval { change } else { 0.0 };
                used <= self.own
            }
            Kind::TokenBucket { .. } | Kind::Pace { .. } => {
                let refill_time = period as f64 / rate.count.max(1) as f64;
                self.own = self.own.max(at as f64) + change * refill_time;
                // Any replica finds a quick bucket full between the calls of others.
                let own_time = self.own - at as f64;
                let is_telling = self.calls > 2 || own_time >= period as f64 / 4.0;
                is_telling && used <= (own_time / refill_time).ceil()
            }
            Kind::Concurrent => {
                self.own += change;
                self.has_mixed_leases |= used != self.own;
                !self.has_mixed_leases
            }
        };
    }

    fn begin_interval(&mut self, limit: &Limit, at: Millis, reading: &Reading) {
        let period = limit.rate.period.length();
        let follows_on = at < self.interval_ends + period;
        let used_before = reading.used as f64 - reading.change as f64;
        self.carried = if follows_on { self.part_taken(limit) } else { 0.0 };
        self.interval_ends = match limit.kind {
            Kind::Quota => at + reading.full_in,
            _ if follows_on => self.interval_ends + period,
            _ => at + period,
        };
        (self.taken, self.used_at_start, self.rise) = (0.0, used_before as f32, 0.0);
        match limit.kind {
            Kind::SlidingWindow | Kind::Quota => self.own = 0.0,
            Kind::Concurrent if used_before == 0.0 => {
                (self.own, self.has_mixed_leases) = (0.0, false)
            }
            _ => {}
        }
    }

    /// Returns what this replica has taken in this interval, as a part of all that could be taken
    /// in it.
    fn part_taken(&self, limit: &Limit) -> f32 {
        let burst = if refills(limit) { self.rise } else { 0.0 };
        self.taken / (limit.rate.count.max(1) as f32 + burst)
    }

    /// Returns the replica's share of the limit, from an even one to 1. `is_in_use` says whether
    /// any of the usage that Redis last showed still counts.
    pub fn share(&self, counter: &Counter, is_in_use: bool, replicas: u32, now: Millis) -> f64 {
        let (limit, even) = (&counter.limit, 1.0 / f64::from(replicas));
        let calls_in_limit = limit.size() as f64 / counter.amount.max(1) as f64;
        if self.is_alone && is_in_use && calls_in_limit <= CLAIM_PER_CALL.powi(self.calls.into()) {
            return 1.0;
        }
        let period = limit.rate.period.length();
        let carried = match now.checked_sub(self.interval_ends) {
            _ if limit.kind == Kind::Concurrent => 0.0,
            None => self.carried,
            Some(since) if since < period => self.part_taken(limit),
            Some(_) => 0.0,
        };
        // It gets up to one even share more than it carried, so that a client's ups and downs pass.
        let above_even = (f64::from(carried) - even).max(0.0);
        (even + above_even + above_even.min(even)).min(1.0)
    }
}
