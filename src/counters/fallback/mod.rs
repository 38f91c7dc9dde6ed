//! Keeps limits holding while Redis is slow or away, and Redis's counts right afterwards.
//!
//! In good times, each reply from Redis leaves a copy of its keys here. When Redis fails a call,
//! the replica decides it by its share of what the copy had left, and owes Redis the charge. It
//! writes its debts back when Redis answers again, and puts its copies back if Redis has lost data.

mod copies;
mod decide;
mod episode;
mod holds;
mod own_use;
mod projection;
mod put_back;
mod saved;
mod share;
mod write_back;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::sync::Notify;

use self::{
    copies::{Copies, Echo},
    episode::Episode,
    holds::{Holds, Trust},
};
pub use self::{saved::SavedItem, share::Fleet};
use super::{
    Action, Outcome, Plan,
    debts::{Debt, DebtGroup, Debts},
    regions::Outboxes,
    script::{Job, Reply},
    table::Fullness,
};
use crate::{
    limit::Millis,
    storage::{Redis, RedisSettings, redis::Loss},
};

/// This is room for some 300,000 clients with three limits each.
const DEFAULT_BYTES: usize = 128 << 20;
/// What a client is told to wait when it is refused only because Redis is away.
const OUTAGE_WAIT: Millis = 1_000;

pub struct Fallback {
    copies: Copies,
    debts: Debts,
    /// These have what the other regions are owed.
    pub outboxes: Outboxes,
    holds: Holds,
    pub episode: Episode,
    redis: Redis,
    /// The high half has the number of replicas, and the low half this one's place among them.
    fleet: AtomicU64,
    /// This wakes the write-back.
    has_work: Notify,
}

impl Fallback {
    pub fn new(settings: &RedisSettings, redis: Redis) -> Self {
        for name in ["weir_uncertain_total", "weir_store_losses_total"] {
            metrics::counter!(name).increment(0);
        }
        Self {
            copies: Copies::new(settings.max_bytes.unwrap_or(DEFAULT_BYTES)),
            debts: Debts::new(None, settings.max_debt_bytes),
            outboxes: Outboxes::new(&redis, settings),
            holds: Holds::default(),
            episode: Episode::new(),
            redis,
            fleet: AtomicU64::new(1 << 32),
            has_work: Notify::new(),
        }
    }

    /// Returns the time on Redis's clock, which runs on here while Redis is away.
    pub fn now(&self) -> Millis {
        self.redis.time().now()
    }

    /// Says whether some slot has been waiting for its write-back for more than a moment.
    pub fn is_behind(&self) -> bool {
        self.holds.is_any_behind_for(episode::LASTING)
    }

    pub fn fleet(&self) -> Fleet {
        let both = self.fleet.load(Relaxed);
        Fleet { replicas: (both >> 32) as u32, place: both as u32 }
    }

    /// Returns the fleet as it was before.
    pub fn set_fleet(&self, Fleet { replicas, place }: Fleet) -> Fleet {
        let before = self.fleet();
        self.fleet.store(u64::from(replicas.max(1)) << 32 | u64::from(place), Relaxed);
        metrics::gauge!("weir_replicas").set(replicas);
        before
    }

    /// Copies the keys that a run has echoed, notes its charges for the other regions, and then
    /// answers its jobs. `checked_at` is the time of the last check of Redis before the run was
    /// sent.
    pub fn learn_and_answer(
        &self,
        mut reply: Reply<'_>,
        jobs: Vec<Job>,
        checked_at: Millis,
        losses: &[Loss],
    ) {
        let losses = if self.redis.is_recovering() { losses } else { &[] };
        for job in jobs {
            let result = reply.next_outcome(&job.plan);
            // A merge names no limits, without which a copy could not be put back.
            if job.plan.is_merge() {
                job.answer(result);
                continue;
            }
            if let Ok(outcome) = &result {
                Fullness::of_keys(&job.plan, outcome, |key, fullness| {
                    let (value, micros) = (reply.value_of(key), reply.micros);
                    let echo = Echo { key, value, micros, checked_at, fullness, losses };
                    self.learn(echo, &job.plan, outcome);
                });
                self.outboxes.add(&job.plan, outcome);
            }
            // A call whose caller has left without an answer is not charged.
            if let Some((plan, outcome)) = job.answer(result) {
                self.give_back(&plan, outcome);
            }
        }
    }

    fn learn(&self, echo: Echo<'_>, plan: &Plan, outcome: &Outcome) {
        let (key, now) = (echo.key, echo.micros / 1000);
        let readings = plan.counters.iter().zip(&outcome.readings).rev();
        let readings = readings.filter(|(counter, _)| counter.key == *key);
        let shard = &mut *self.copies.shard_of(key).lock();
        shard.learn(echo, readings.clone(), plan.origin.is_none());
        if shard.projections.is_empty() || plan.origin.is_some() {
            return;
        }
        let (trust, name) = (self.holds.trust_in(key.slot()), key.as_bytes());
        if trust == Trust::Full {
            shard.projections.remove(name);
        }
        let (Some(copy), Some(projection)) =
            (shard.copies.get(name), shard.projections.get_mut(name))
        else {
            return;
        };
        for (counter, _) in readings.filter(|_| plan.action == Action::Apply) {
            projection.value.is_outdated = counter.op.asks();
            // A slow Redis still shows whether other replicas use the counter. While replicas are
            // writing back, it does not.
            let new = copy.value.share(counter, self.fleet().replicas, now);
            let share = projection.value.shares.iter_mut().find(|share| share.is_for(counter.id));
            if let (Some(share), Some(new), true) =
                (share, new, counter.op.asks() && trust == Trust::Behind)
            {
                share.set(counter, new);
            }
        }
    }

    /// Notes for Redis what a plan has done here.
    fn owe(&self, plan: &Plan, outcome: &Outcome) {
        self.owe_part(plan, outcome, 0..plan.counters.len());
    }

    fn owe_part(&self, plan: &Plan, outcome: &Outcome, places: impl Iterator<Item = usize>) {
        let debts = places.filter_map(|place| Debt::of(plan, outcome, place));
        self.add_debts(debts.collect(), plan.idempotency_key.clone());
    }

    /// Notes what Redis must still be told of a plan that it has carried out late.
    fn follow_up(&self, plan: &Plan, outcome: &Outcome) {
        let debts = (0..plan.counters.len()).filter_map(|place| Debt::of(plan, outcome, place));
        self.add_debts(debts.filter_map(Debt::follow_up).collect(), None);
    }

    fn add_debts(&self, debts: Vec<Debt>, idempotency_key: Option<Arc<str>>) {
        if !debts.is_empty() {
            self.debts.add(debts, idempotency_key, |debt| self.most_owed(debt));
            // While a slot is held, the write-back is awake anyway.
            if self.holds.is_empty() {
                self.has_work.notify_one();
            }
        }
    }

    /// Owes a plan that Redis may have carried out already. Returns false, and owes nothing, where
    /// that could count twice.
    fn owe_again(&self, plan: &Plan, outcome: &Outcome) -> bool {
        let debts = (0..plan.counters.len()).filter_map(|place| Debt::of(plan, outcome, place));
        let mut group = DebtGroup::new(debts.collect(), plan.idempotency_key.clone());
        let slot = plan.slot().filter(|_| !group.debts.is_empty() && group.is_repeatable());
        group.limit_resending(self.now());
        slot.map(|slot| self.debts.load(slot, group))
            .inspect(|()| self.has_work.notify_one())
            .is_some()
    }

    /// Owes Redis the return of what it charged for a call that was not admitted.
    pub fn give_back(&self, plan: &Plan, charge: Outcome) {
        if plan.action == Action::Apply && plan.asks() && charge.fits() {
            self.owe(&plan.giving_back(charge.clone()), &charge);
        }
    }

    /// Returns this replica's part of what a bucket has yet to refill.
    fn most_owed(&self, debt: &Debt) -> u64 {
        let (key, level) = (&debt.key, debt.refill_from(debt.at));
        let shard = self.copies.shard_of(key).lock();
        let shares = shard.projections.get(key.as_bytes()).map_or(&[][..], |it| &it.value.shares);
        shares
            .iter()
            .find(|share| share.is_for(debt.spec.id()))
            .map_or(level, |it| it.unscaled(level))
    }
}

fn count_uncertain() {
    metrics::counter!("weir_uncertain_total").increment(1);
}
