//! Counters in memory that one thread uses, on a clock of its own, as when a log is replayed.

use super::{
    keyspace::{Keyspace, SHARDS},
    run, store_keys,
};
use crate::{
    counters::{
        Outcome, Plan,
        script::{MAX_BATCH_COUNTERS, Packer, Reply},
    },
    limit::Millis,
    storage::StoreError,
};

/// The counters of one thread. Their keys may take any amount of memory.
pub struct OfflineCounters(Keyspace);

impl OfflineCounters {
    pub fn new() -> Result<Self, StoreError> {
        Ok(Self(Keyspace::new(usize::MAX)))
    }

    /// Carries out the plans in order, each at its time. The more there are, the less each costs.
    pub fn decide(&self, mut plans: &[(Millis, Plan)]) -> Result<Vec<Outcome>, StoreError> {
        let mut outcomes = Vec::with_capacity(plans.len());
        while let Some(&(start, _)) = plans.first() {
            let mut counters = 0;
            let fitting = plans.iter().take_while(|(_, plan)| {
                counters += plan.counters.len();
                counters <= MAX_BATCH_COUNTERS
            });
            let batch;
            (batch, plans) = plans.split_at(fitting.count().max(1));

            let mut packer = Packer::new(start, true, batch.len());
            batch.iter().for_each(|(now, plan)| packer.add_at(plan, *now));
            let packed = packer.finish();
            let reply = run(&self.0, &packed)?;
            let mut reply = Reply::new(&packed, &reply)?;
            for (now, plan) in batch {
                reply.now = *now;
                let outcome = reply.next_outcome(plan)?;
                store_keys(&self.0, &reply, plan, &outcome, *now);
                outcomes.push(outcome);
            }
        }
        Ok(outcomes)
    }

    /// Frees the keys that have expired by then.
    pub fn sweep(&self, now: Millis) {
        (0..SHARDS).for_each(|shard| self.0.sweep(shard, now));
    }
}
