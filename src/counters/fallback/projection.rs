//! Decides a plan without Redis, by running the script on the projections of its keys.

use itertools::{Itertools, izip};
use parking_lot::MutexGuard;

use super::{
    copies::{Copies, Shard},
    share::{Fleet, KnownReceipt, Share},
};
use crate::{
    counters::{
        Action, Counter, Outcome, Plan,
        script::{Packer, Record, Reply, run_in_process},
        table::Fullness,
    },
    limit::Millis,
    storage::{Key, StoreError},
};

/// A projection outlives its usage by this much, so that a client that pauses keeps its share.
const IDLE_LIFETIME: Millis = 600_000;

/// The shards that hold one plan's keys.
struct Locked<'a> {
    copies: &'a Copies,
    shards: Vec<(usize, MutexGuard<'a, Shard>)>,
    now: Millis,
}

impl Copies {
    /// Has the plan's keys start afresh from their copies, where those know better.
    pub fn drop_outdated_projections(&self, plan: &Plan) {
        for counter in &plan.counters {
            let (mut shard, name) = (self.shard_of(&counter.key).lock(), counter.key.as_bytes());
            if shard.projections.get(name).is_some_and(|entry| entry.value.is_outdated) {
                shard.projections.remove(name);
            }
        }
    }

    pub fn decide(&self, plan: &Plan, fleet: Fleet, now: Millis) -> Result<Outcome, StoreError> {
        let keys = plan.counters.iter().flat_map(|it| it.other_keys().chain([&it.key]));
        let keys = keys.copied().chain(plan.retry_key()).dedup();
        let keys = keys.sorted_unstable_by(|one, other| one.as_str().cmp(other.as_str()));
        let keys = keys.dedup().collect_vec();
        // Shards are always locked in order, so that two plans cannot wait for each other.
        let places = keys.iter().map(|key| self.place_of(key.as_bytes())).sorted_unstable().dedup();
        let shards = places.map(|place| (place, self.shards[place].lock())).collect();
        let mut locked = Locked { copies: self, shards, now };

        let mut shares = plan.counters.iter().map(|it| locked.share(it, fleet)).collect_vec();
        let projected = locked.project(plan, &mut shares, fleet);
        let mut values = keys.into_iter().map(|key| (key, locked.value(&key).into())).collect_vec();
        let mut outcome = run_on(&projected, now, &mut values)?;
        outcome.readings.truncate(plan.counters.len());

        let is_applied = plan.action == Action::Apply && outcome.fits();
        for ((reading, counter), share) in
            outcome.readings.iter_mut().zip(&plan.counters).zip(&mut shares)
        {
            *reading = share.read(counter, *reading, is_applied);
        }
        if plan.action != Action::Look {
            locked.keep(plan, &outcome, values, shares);
        }
        Ok(outcome)
    }
}

/// Carries out a plan on these values of its keys, and leaves their new values in their place.
fn run_on(
    plan: &Plan,
    now: Millis,
    values: &mut [(Key, Box<[u8]>)],
) -> Result<Outcome, StoreError> {
    let mut packer = Packer::new(now, true, 1);
    packer.add_at(plan, now);
    let packed = packer.finish();
    let reply = run_in_process(&packed, |key, load| {
        load(values.iter().find(|(known, _)| known == key).map_or(&[], |(_, value)| value))
    })?;
    let mut reply = Reply::new(&packed, &reply)?;
    let outcome = reply.next_outcome(plan)?;
    for (key, value) in values.iter_mut().filter(|(key, _)| packed.keys.contains(key)) {
        *value = reply.value_of(key).into();
    }
    Ok(outcome)
}

impl Locked<'_> {
    fn shard(&mut self, key: &Key) -> &mut Shard {
        let place = self.copies.place_of(key.as_bytes());
        let found = self.shards.iter_mut().find(|(locked, _)| *locked == place);
        &mut found.expect("the shards of all the plan's keys are locked").1
    }

    fn value(&mut self, key: &Key) -> &[u8] {
        let (shard, name) = (self.shard(key), key.as_bytes());
        let projected = shard.projections.get(name).map(|it| &*it.value.value);
        projected.or_else(|| shard.copies.get(name).map(|it| &*it.value.value.bytes)).unwrap_or(&[])
    }

    fn share(&mut self, counter: &Counter, Fleet { replicas, .. }: Fleet) -> Share {
        let (now, name) = (self.now, counter.key.as_bytes());
        let shard = self.shard(&counter.key);
        let shares = shard.projections.get(name).map_or(&[][..], |it| &it.value.shares);
        shares.iter().find(|share| share.is_for(counter.id)).cloned().unwrap_or_else(|| {
            let share =
                shard.copies.get(name).and_then(|it| it.value.share(counter, replicas, now));
            Share::new(counter, share.unwrap_or(1.0 / f64::from(replicas)))
        })
    }

    fn receipt(&mut self, counter: &Counter) -> KnownReceipt {
        let (Some(key), now) = (counter.extras().receipt_key, self.now) else {
            return KnownReceipt::default();
        };
        let held = |value: &[u8]| Record::find(value, counter.id, now).map_or(0, |it| it.used);
        let (projected, shard) = (held(self.value(&key)), self.shard(&key));
        KnownReceipt {
            projected,
            in_redis: shard.copies.get(key.as_bytes()).map_or(0, |it| held(&it.value.value.bytes)),
            was_seen: shard.projections.get(key.as_bytes()).is_some(),
        }
    }

    /// Makes the plan to run on the projections. It has a counter for each of the plan's, in order,
    /// and then any refunds, which the script carries out first.
    fn project(&mut self, plan: &Plan, shares: &mut [Share], fleet: Fleet) -> Plan {
        if let Action::GiveBack(charge) = &plan.action {
            let charges = izip!(&plan.counters, &charge.readings, shares);
            let (counters, readings) =
                charges.map(|(it, charge, share)| share.project_give_back(it, charge)).unzip();
            let action = Action::GiveBack(Box::new(Outcome { readings }));
            return Plan::new(action, counters, plan.idempotency_key.clone());
        }
        let (mut counters, mut refunds) = (Vec::new(), Vec::new());
        for (counter, share) in plan.counters.iter().zip(shares) {
            let (projected, refund) =
                share.project(counter, self.receipt(counter), (fleet, self.now));
            // Parts are not scaled, so here a settlement replaces its whole estimate.
            counters.push(Counter { parts: Default::default(), ..projected });
            refunds.extend(refund);
        }
        counters.append(&mut refunds);
        Plan::new(plan.action.clone(), counters, plan.idempotency_key.clone())
    }

    fn keep(
        &mut self,
        plan: &Plan,
        outcome: &Outcome,
        values: Vec<(Key, Box<[u8]>)>,
        shares: Vec<Share>,
    ) {
        let now = self.now;
        for (key, value) in values {
            self.shard(&key).projections.update(key.as_bytes(), now, |entry| {
                entry.expires = Record::last_end(&value).max(now) + IDLE_LIFETIME;
                entry.value.value = value;
                entry.value.is_outdated &= !outcome.fits();
                for (counter, share) in plan.counters.iter().zip(&shares) {
                    if counter.key == key {
                        entry.value.shares.retain(|known| !known.is_for(counter.id));
                        entry.value.shares.reserve_exact(1);
                        entry.value.shares.push(share.clone());
                    }
                }
            });
        }
        Fullness::of_keys(plan, outcome, |key, fullness| {
            if let Some(entry) = self.shard(key).projections.get_mut(key.as_bytes()) {
                entry.fullness.raise(fullness, now);
            }
        });
    }
}
