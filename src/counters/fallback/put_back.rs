//! Puts back the usage that Redis has lost, from this replica's copies. late.lua has the part that
//! keeps the copies of several replicas from counting twice.

use std::sync::Arc;

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::{
    Fallback,
    copies::{KeyCopy, SeenValue},
};
use crate::{
    counters::{
        Counter, Extras, Late, MAX_COUNTERS, Op, Plan,
        debts::{Spec, refills},
        queue::Wait,
        redis::Router,
        script::{Record, loss_record},
    },
    limit::{Kind, Millis},
    storage::{Key, StoreError, redis::Loss},
};

/// Other replicas may be putting back for this long after a loss. Until then, a counter that is
/// used must first have what survived noted, even by a replica with nothing to put back.
const RECOVERY_TIME: Millis = 60_000;
/// Usage that fell this soon before a loss was found, fell with the loss.
const FALL_TIME: Millis = 10_000;
/// The replicas' markers, and so their views of what has survived, are at most this far apart while
/// they all reach Redis.
const MARKER_SPREAD: Millis = 10_000;
/// So many keys keep Redis from deciding calls for about a millisecond.
const KEYS_AT_ONCE: usize = 32;

impl Fallback {
    /// Makes the plan that puts back one key, if the key needs one before `wanted` are used.
    fn put_back_plan(&self, key: Key, wanted: &[Counter], losses: &[Loss]) -> Option<Plan> {
        let (slot, now) = (key.slot(), self.now());
        let latest = losses.iter().rfind(|loss| loss.has_slot(slot))?;
        let mut shard = self.copies.shard_of(&key).lock();
        let copy = shard.copies.get_mut(key.as_bytes()).map(|entry| &mut entry.value);
        let lost = copy.as_deref().and_then(|copy| lost_value(copy, slot, losses));
        let value = copy.as_ref().map_or(&[][..], |copy| &copy.value.bytes);
        let is_noted =
            |it: &Counter| Record::find(value, loss_record(it.id, latest.number), now).is_some();
        let wanted =
            wanted.iter().filter(|it| it.key == key && now < latest.found_at + RECOVERY_TIME);
        let known = copy.iter().flat_map(|copy| &copy.counters).filter(|_| lost.is_some());
        let specs =
            wanted.filter(|it| !is_noted(it)).map(Spec::of).chain(known.map(|(spec, _)| **spec));
        // Leases are taken again by their next renewal, and turns are soon over.
        let specs =
            specs.filter(|it| !matches!(it.limit().kind, Kind::Concurrent | Kind::Pace { .. }));
        let specs = specs.unique_by(Spec::id).take(MAX_COUNTERS).collect_vec();
        match copy.filter(|_| lost.is_some()) {
            Some(copy) if specs.is_empty() => copy.value.checked_at = latest.found_at,
            Some(copy) => copy.is_being_put_back = true,
            None => {}
        }
        let lost = lost.unwrap_or_default();
        let steps = specs
            .iter()
            .flat_map(|spec| steps(key, spec, &lost, (latest, MAX_COUNTERS / specs.len()), now));
        Some(Plan::applying(steps.collect())).filter(|plan| !plan.counters.is_empty())
    }
}

/// Gives what must be put back from the copy, if a loss concerns it.
fn lost_value(copy: &KeyCopy, slot: u16, losses: &[Loss]) -> Option<SeenValue> {
    let Some(loss) = losses.iter().find(|loss| loss.takes(slot, copy.value.checked_at)) else {
        return proof_of_survival(&copy.value, losses.iter().rfind(|loss| loss.has_slot(slot))?);
    };
    if !loss.went_unnoticed {
        return Some(copy.value.clone());
    }
    let before_fall = copy.before_fall.as_deref().filter(|(value, fell_at)| {
        value.checked_at < loss.found_at && fell_at + FALL_TIME > loss.found_at
    });
    // Replies went on through the loss, so the newest copy may be the one that knows least. With no
    // times to tell copies apart, the largest counts.
    Some(SeenValue { micros: 0, ..before_fall.map_or(&copy.value, |(value, _)| value).clone() })
}

/// Gives an empty value with the time of one that has only just survived. Another replica may take
/// its older copy for lost, and so undo a refund. The empty value outranks that copy.
fn proof_of_survival(value: &SeenValue, loss: &Loss) -> Option<SeenValue> {
    let just_before = loss.survived_until.saturating_sub(MARKER_SPREAD)..loss.survived_until;
    (!loss.went_unnoticed && just_before.contains(&value.checked_at))
        .then(|| SeenValue { micros: value.micros, ..SeenValue::default() })
}

/// Makes at most `most` steps that put one counter back, newest usage first.
fn steps(
    key: Key,
    spec: &Spec,
    lost: &SeenValue,
    (loss, most): (&Loss, usize),
    now: Millis,
) -> impl Iterator<Item = Counter> {
    let (limit, mut total) = (spec.limit(), 0_u64);
    let record = Record::find(&lost.bytes, spec.id(), now);
    let parts = record.iter().flat_map(Record::parts).filter(|&(due, _)| due > now);
    let mut sums = Vec::new();
    for (due, amount) in parts {
        let refill = (due - now) as f64 * limit.rate.count as f64 / spec.period as f64;
        total += if refills(&limit) { amount.min(refill.ceil() as u64) } else { amount };
        sums.push((due, total));
    }
    if sums.is_empty() {
        sums.push((now, 0));
    }
    let (every, at, spec) = (sums.len().div_ceil(most), lost.micros, *spec);
    let (loss, empty_at) = (loss.number, loss.empty_at.unwrap_or(0));
    sums.into_iter().rev().step_by(every).map(move |(due, amount)| {
        let late = Some(Late { at, due, total, loss, empty_at });
        spec.counter(key, Op::PutBack, amount).with_extras(Extras { late, ..Extras::default() })
    })
}

impl Router {
    /// Puts back what Redis has lost of the plan's keys.
    pub(super) async fn put_back_for(&self, plan: &Plan, wait: Wait) -> Result<(), StoreError> {
        let keys = plan.counters.iter().map(|counter| counter.key).unique().collect_vec();
        self.put_back(&keys, &plan.counters, wait).await
    }

    /// Puts keys back. To repeat this does no harm, so an error means only that it is not known to
    /// be done.
    async fn put_back(
        &self,
        keys: &[Key],
        wanted: &[Counter],
        wait: Wait,
    ) -> Result<(), StoreError> {
        let plans = {
            let (fallback, topology) = (self.counters.fallback(), self.redis().topology());
            let plans =
                keys.iter().filter_map(|&it| fallback.put_back_plan(it, wanted, &topology.losses));
            plans.map(Arc::new).collect_vec()
        };
        let results = join_all(plans.iter().map(|plan| self.run(plan, None, wait))).await;
        match results.into_iter().find_map(Result::err).map(|unanswered| unanswered.error) {
            Some(error) if error.may_have_run() => Err(StoreError::unavailable(error)),
            error => error.map_or(Ok(()), Err),
        }
    }

    /// Puts back all that is lost, and ends the recovery once nothing more can be.
    pub(super) async fn put_back_all(&self) {
        let (fallback, losses) = (self.counters.fallback(), self.redis().topology().losses.clone());
        let (mut found, mut failed) = (0, 0);
        for shard in &fallback.copies.shards {
            let lost = {
                let shard = shard.lock();
                let copies = shard.copies.iter().filter_map(|(name, entry)| {
                    let key = Key::from_bytes(name)?;
                    lost_value(&entry.value, key.slot(), &losses).map(|_| key)
                });
                copies.collect_vec()
            };
            for keys in lost.chunks(KEYS_AT_ONCE) {
                let began = Instant::now();
                let result = self.put_back(keys, &[], self.longest_wait()).await;
                // A call puts back its own keys, so these are in no hurry, and leave Redis to calls.
                sleep(began.elapsed()).await;
                (found, failed) = (found + keys.len(), failed + usize::from(result.is_err()));
            }
        }
        if found > 0 && failed == 0 {
            tracing::warn!(keys = found, "put back the usage that Redis had lost");
        }
        let is_over =
            |losses: &[Loss]| losses.iter().all(|it| fallback.now() > it.found_at + RECOVERY_TIME);
        if found == 0 && is_over(&self.redis().topology().losses) {
            self.redis().end_recovery();
        }
    }
}
