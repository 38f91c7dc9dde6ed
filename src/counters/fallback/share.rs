//! Holds a replica to its share of a limit.
//!
//! With a share of a third, a call needs room for its own amount, and is then counted three times,
//! as if two other replicas had let one through as well. So the replicas divide what was left, and
//! the refill too, and a call that fits what was left always passes as the first on a replica.

use serde::{Deserialize, Serialize};

use super::OUTAGE_WAIT;
use crate::{
    counters::{Cause, Counter, Extras, Fit, Op, Reading},
    limit::{Cooldowns, CounterId, Kind, Limit, MAX_AMOUNT, Millis, OnStoreFailure, Period},
};

/// The replicas that share Redis, as the heartbeat last counted them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fleet {
    pub replicas: u32,
    /// This replica's place among them, from 0.
    pub place: u32,
}

/// What the replica knows of the lease or reservation that a call names.
#[derive(Clone, Copy, Default)]
pub struct KnownReceipt {
    /// The amount that it counts for in the projection.
    pub projected: u64,
    /// The amount that it holds in Redis.
    pub in_redis: u64,
    /// A call without Redis has named it before.
    pub was_seen: bool,
}

/// Says whether the counter refuses every call while Redis is away.
pub fn is_denied(counter: &Counter) -> bool {
    counter.on_failure == OnStoreFailure::Deny && counter.op.asks() && !counter.extras().shadow
}

/// One replica's share of one counter.
#[derive(Clone, Serialize, Deserialize)]
pub struct Share {
    id: [u8; 5],
    /// How many times each hit counts, which is one over the share.
    scale: f32,
    /// The fraction of a hit that scaling has left over.
    remainder: f32,
    /// Until then, some of the counter's usage is presumed and not known.
    presumed_until: Millis,
    /// The latest estimate that was reserved here. It stands for those made through other replicas.
    estimate: Option<u64>,
    /// Leases that were taken here, less those that were released here.
    own_leases: u32,
    /// Leases that were refused here, and leases that were renewed here and taken elsewhere.
    refused_leases: u32,
    adopted_leases: u32,
}

impl Share {
    pub fn new(counter: &Counter, share: f64) -> Self {
        Self {
            id: counter.id.0,
            scale: scale_of(counter, share),
            remainder: 0.0,
            presumed_until: 0,
            estimate: None,
            own_leases: 0,
            refused_leases: 0,
            adopted_leases: 0,
        }
    }

    pub fn is_for(&self, id: CounterId) -> bool {
        self.id == id.0
    }

    pub fn set(&mut self, counter: &Counter, share: f64) {
        self.scale = scale_of(counter, share);
    }

    fn exactly_scaled(&self, amount: u64) -> f64 {
        amount as f64 * f64::from(self.scale) + f64::from(self.remainder)
    }

    fn scaled(&self, amount: u64) -> u64 {
        (self.exactly_scaled(amount) as u64).min(MAX_AMOUNT)
    }

    /// Returns the part of an amount in the projection that is this replica's own.
    pub fn unscaled(&self, amount: u64) -> u64 {
        (amount as f64 / f64::from(self.scale)).ceil() as u64
    }

    /// Gives the operation that stands for the counter's in the projection, and perhaps a refund to
    /// go before it.
    pub fn project(
        &mut self,
        counter: &Counter,
        receipt: KnownReceipt,
        (fleet, now): (Fleet, Millis),
    ) -> (Counter, Option<Counter>) {
        if let Some(slower) = self.slower_pace(counter) {
            return (slower, None);
        }
        let (mut projected, extras) = (counter.clone(), counter.extras());
        let refund = |amount| Counter { op: Op::Refund, amount, extras: None, ..counter.clone() };
        let is_lease = counter.limit.kind == Kind::Concurrent;
        if now >= self.presumed_until {
            (self.own_leases, self.refused_leases, self.adopted_leases) = (0, 0, 0);
        }
        match counter.op {
            op if op.asks() && counter.on_failure == OnStoreFailure::Allow => {
                return (taken_anyway(counter), None);
            }
            Op::Take if is_lease && receipt.projected > 0 => {}
            // The lease is one of those that are counted already, so it takes the place of one.
            Op::Take
                if extras.was_granted && u64::from(self.adopted_leases) < counter.limit.size() =>
            {
                self.adopted_leases += 1;
                return (taken_anyway(counter), Some(refund(1)));
            }
            // An amount that can never fit is not scaled, so the script still answers "never".
            Op::Take | Op::Tally if (1..=counter.limit.size()).contains(&counter.amount) => {
                projected.amount = self.scaled(counter.amount);
                let size = counter.limit.size() + projected.amount - counter.amount;
                let size = size.saturating_sub(self.held_back(counter, fleet, now));
                resize(&mut projected.limit, size.min(MAX_AMOUNT));
            }
            // A hit comes back only by its receipt. Were one presumed, the report of a refused
            // request could buy another guess.
            Op::Release if !is_lease => {}
            Op::Record | Op::Release => {
                let kept = self.after_report(counter, receipt);
                (projected.op, projected.amount) =
                    (Op::Record, (kept.max(0.0) as u64).min(MAX_AMOUNT));
                return (projected, (kept < 0.0).then(|| refund(-kept as u64)));
            }
            Op::Refund => projected.amount = self.scaled(counter.amount),
            _ => {}
        }
        if let Some(extras) = &mut projected.extras {
            extras.ahead = self.scaled(extras.ahead);
            // Only a limit that is known to be exceeded starts a cooldown.
            if self.is_presumed(now) {
                extras.cooldowns = extras.cooldowns.and(Some(Cooldowns::default()));
            }
        }
        (projected, None)
    }

    /// Gives the counter and the charge with which a give-back is made in the projection.
    pub fn project_give_back(&self, counter: &Counter, charge: &Reading) -> (Counter, Reading) {
        match self.slower_pace(counter) {
            Some(slower) => (slower, *charge),
            None => (counter.clone(), Reading { taken: self.scaled(charge.taken), ..*charge }),
        }
    }

    /// A pace is slowed down in place of having its hits scaled, so that its turns stay even.
    fn slower_pace(&self, counter: &Counter) -> Option<Counter> {
        let is_enforced = counter.on_failure != OnStoreFailure::Allow;
        (matches!(counter.limit.kind, Kind::Pace { .. }) && is_enforced).then(|| {
            let (mut slower, length) = (counter.clone(), counter.limit.rate.period.length());
            slower.limit.rate.period =
                Period::Fixed((length as f64 * f64::from(self.scale)) as Millis);
            slower
        })
    }

    /// Returns what a lease or reservation counts for once it has been reported. That is negative
    /// where the report frees more than its own receipt holds.
    fn after_report(&mut self, counter: &Counter, receipt: KnownReceipt) -> f64 {
        let (scale, extras) = (f64::from(self.scale), counter.extras());
        let (spent, projected) = (counter.amount as f64, receipt.projected as f64);
        let held = if counter.op == Op::Release {
            self.adopted_leases = self.adopted_leases.saturating_sub(1);
            // A gateway also releases the lease of a request that was refused.
            let may_be_refused =
                receipt.projected == 0 && !extras.was_granted && self.refused_leases > 0;
            self.refused_leases -= u32::from(may_be_refused);
            let frees_place = !may_be_refused && (receipt.projected > 0 || !receipt.was_seen);
            self.own_leases = self.own_leases.saturating_sub(frees_place.into());
            f64::from(u8::from(frees_place))
        } else if receipt.projected > 0 {
            if receipt.in_redis > 0 { receipt.in_redis as f64 } else { projected / scale }
        } else if extras.receipt_key.is_none() || receipt.was_seen {
            0.0
        } else {
            self.estimate.map_or(if extras.was_granted { spent } else { 0.0 }, |it| it as f64)
        };
        (projected + scale * (spent - held)).round()
    }

    /// Returns how much of the limit this replica leaves to the others. Rounding up on every
    /// replica would add most of a call for each. Where that is much of a small limit, only the
    /// later replicas of the fleet round up.
    fn held_back(&self, counter: &Counter, Fleet { replicas, place }: Fleet, now: Millis) -> u64 {
        let is_first_lease = counter.limit.kind == Kind::Concurrent && self.own_leases == 0;
        if !self.is_presumed(now) || is_first_lease || self.scale < replicas as f32 {
            return 0;
        }
        let whole_rounds = counter.limit.size() / counter.amount / u64::from(replicas);
        u64::from(replicas - 1).saturating_sub(u64::from(place) + whole_rounds) * counter.amount
    }

    fn is_presumed(&self, now: Millis) -> bool {
        self.scale > 1.0 && now < self.presumed_until
    }

    /// Turns the projection's reading into the counter's, and notes what the call has taken.
    pub fn read(&mut self, counter: &Counter, mut reading: Reading, is_applied: bool) -> Reading {
        let size = counter.limit.size();
        let is_full = reading.fit != Fit::Now && reading.cause == Cause::Full;
        // Only the share is used up. Redis may be back soon, and another replica may have room.
        if is_full && self.is_presumed(reading.at) && counter.amount <= size {
            (reading.fit, reading.cause) =
                (reading.fit.min(Fit::After(OUTAGE_WAIT)), Cause::Outage);
        }
        let has_taken = is_applied && reading.taken > 0;
        if has_taken || reading.change > 0 {
            self.presumed_until = reading.at + reading.full_in;
            self.remainder = self.exactly_scaled(counter.amount).fract() as f32;
        }
        if counter.extras().receipt_key.is_some() && counter.op == Op::Take {
            self.estimate = Some(counter.amount).filter(|_| has_taken).or(self.estimate);
            if has_taken && !counter.extras().was_granted {
                self.own_leases = self.own_leases.saturating_add(1);
            } else if !is_applied {
                self.refused_leases = self.refused_leases.saturating_add(1);
                self.presumed_until = self.presumed_until.max(reading.at + OUTAGE_WAIT);
            }
        }
        if self.scale > 1.0 {
            reading.used = reading.used.min(size.max(self.unscaled(reading.used)));
        }
        let taken = if reading.taken > 0 { counter.amount } else { 0 };
        Reading { taken, degraded: true, ..reading }
    }
}

/// A counter that refuses nothing without Redis is not shared out, so its hits count once.
fn scale_of(counter: &Counter, share: f64) -> f32 {
    if counter.on_failure == OnStoreFailure::Allow { 1.0 } else { (1.0 / share) as f32 }
}

/// Gives an operation that counts what the counter asks for, and refuses nothing.
fn taken_anyway(counter: &Counter) -> Counter {
    let Extras { shadow, alternative, receipt_key, .. } = counter.extras();
    let amount = if counter.op == Op::Check { 0 } else { counter.amount.min(MAX_AMOUNT) };
    Counter { op: Op::Restore, amount, ..counter.clone() }.with_extras(Extras {
        shadow,
        alternative,
        receipt_key,
        ..Extras::default()
    })
}

fn resize(limit: &mut Limit, size: u64) {
    match &mut limit.kind {
        Kind::TokenBucket { burst } => *burst = size,
        _ => limit.rate.count = size,
    }
}
