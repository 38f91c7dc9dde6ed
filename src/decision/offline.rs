//! Decides calls at given times and with no service, as `weir replay` needs.

use std::{num::NonZero, sync::Arc, thread};

use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};

use super::{
    Call, DecideError, Decision, pacing::WaitingRoom, planner::Planned, prepared::Prepared, states,
    subject::Subject,
};
use crate::{
    counters::{OfflineCounters, Plan},
    directory::{Client, TenantIndex},
    limit::Millis,
    policy::{Domain, Rule},
    storage::StoreError,
    telemetry::DomainMetrics,
};

/// More threads than this gain nothing, since planning then sets the pace.
const MAX_THREADS: usize = 8;
/// A sweep looks at every key, so it comes once in this many calls.
const SWEEP_EVERY: usize = 250_000;

/// Says how many threads it pays to decide on.
pub fn threads() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS)
}

/// Locks the next stage before it lets go of the last, so that no thread overtakes another.
pub fn advance<Stage>(previous_stage: impl Sized, next: &Mutex<Stage>) -> MutexGuard<'_, Stage> {
    let guard = next.lock();
    drop(previous_stage);
    guard
}

/// Who a call is counted for, and where it goes.
pub struct Identity<'a> {
    pub client: Client<'a>,
    pub tier: Option<usize>,
    pub endpoint: Option<usize>,
}

impl<'a> Identity<'a> {
    pub fn of(domain: &'a Domain, call: &'a Call<'a>) -> Self {
        Self::from(&Subject::new(domain, &call.attributes, None, None))
    }
}

impl<'a> From<&Subject<'a>> for Identity<'a> {
    fn from(subject: &Subject<'a>) -> Self {
        let endpoint = subject.endpoints.first().copied();
        Self { client: subject.client, tier: subject.tier, endpoint }
    }
}

/// One call's decision, with whom it was counted for.
pub struct Decided<'a> {
    pub identity: Identity<'a>,
    pub decision: Decision<'a>,

    rules: Vec<&'a Rule>,
}

/// The plans for one shard, in order.
#[derive(Default)]
struct ShardQueue {
    plans: Vec<(Millis, Plan)>,
    /// For each plan, this has the index of its call.
    calls: Vec<usize>,
}

/// The counters of some of the clients.
pub struct OfflineShard {
    counters: OfflineCounters,
    since_sweep: usize,
}

/// A pipeline in which calls are planned, and then pass each shard. Several threads may be in it at
/// once, each at another stage.
pub struct Offline<'a> {
    domain: &'a Domain,
    index: Option<Arc<TenantIndex>>,
    planning: Mutex<DomainMetrics>,
    shards: Vec<Mutex<OfflineShard>>,
}

impl<'a> Offline<'a> {
    pub fn new(domain: &'a Domain, index: Option<Arc<TenantIndex>>) -> Result<Self, DecideError> {
        // A shared limit makes each client's decisions depend on all the others'.
        let count = if domain.rules().any(|(_, rule)| rule.shared) { 1 } else { threads() };
        let shards = (0..count).map(|_| OfflineCounters::new());
        let shards = shards.map_ok(|counters| OfflineShard { counters, since_sweep: 0 }.into());
        let planning = DomainMetrics::new(domain).into();
        Ok(Self { domain, index, planning, shards: shards.try_collect()? })
    }

    /// Decides calls that are in the order of their times. The guard of the `previous_stage` keeps
    /// later calls behind these, and so does the guard that is returned. A paced call waits as long
    /// as the service would ever hold one.
    pub fn decide<'c>(
        &self,
        calls: &'c [(Millis, Call<'c>)],
        previous_stage: impl Sized,
    ) -> Result<(Vec<Decided<'c>>, MutexGuard<'_, OfflineShard>), DecideError>
    where
        'a: 'c,
    {
        let metrics = advance(previous_stage, &self.planning);
        let (mut decided, queues) = self.plan(calls, &metrics)?;
        let mut shard = advance(metrics, &self.shards[0]);
        shard.run(&queues[0], &mut decided)?;
        for (next, queue) in self.shards.iter().zip(&queues).skip(1) {
            shard = advance(shard, next);
            shard.run(queue, &mut decided)?;
        }
        Ok((decided, shard))
    }

    /// Gives the decisions as far as they go without counters, and a queue for each shard.
    fn plan<'c>(
        &self,
        calls: &'c [(Millis, Call<'c>)],
        metrics: &DomainMetrics,
    ) -> Result<(Vec<Decided<'c>>, Vec<ShardQueue>), DecideError>
    where
        'a: 'c,
    {
        let mut queues = self.shards.iter().map(|_| ShardQueue::default()).collect_vec();
        let mut decided = Vec::with_capacity(calls.len());
        let waiting_room = WaitingRoom::new();
        for (at, call) in calls {
            let directory = self.index.clone().map(|index| (index.into(), &call.pinned));
            let subject = Subject::new(self.domain, &call.attributes, None, directory);
            let Prepared { decision, planned: Planned { mut counters, rules } } =
                Prepared::new(&subject, &call.intent, metrics)?;
            drop(waiting_room.admit(&mut counters, call.timeout));
            if let Some(first) = counters.first() {
                let queue = &mut queues[usize::from(first.key.slot()) % self.shards.len()];
                queue.plans.push((*at, Plan::applying(counters)));
                queue.calls.push(decided.len());
            }
            let identity = Identity::from(&subject);
            decided.push(Decided { identity, decision, rules });
        }
        Ok((decided, queues))
    }
}

impl OfflineShard {
    fn run(&mut self, queue: &ShardQueue, decided: &mut [Decided<'_>]) -> Result<(), StoreError> {
        for (outcome, &call) in self.counters.decide(&queue.plans)?.iter().zip(&queue.calls) {
            let Decided { decision, rules, .. } = &mut decided[call];
            decision.delay = if outcome.fits() { outcome.delay() } else { 0 };
            decision.limits.extend(states(rules, outcome));
        }
        self.since_sweep += queue.plans.len();
        if let Some(&(now, _)) = queue.plans.last().filter(|_| self.since_sweep >= SWEEP_EVERY) {
            self.counters.sweep(now);
            self.since_sweep = 0;
        }
        Ok(())
    }
}
