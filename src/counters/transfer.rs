//! Reads all counters of a store for a backup, and merges them into another store. Their keys and
//! values are the same in every store, so neither step needs the policy.

use std::{ops::Range, sync::Arc};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{
    Action, Counter, Embedded, Op, Plan, Route, Store,
    embedded::SHARDS,
    script::{ORIGINS_ID, Record, is_companion},
};
use crate::{
    limit::{CounterId, Kind, Limit, Period, Rate},
    storage::{Key, Redis, StoreError, redis::KeyScan},
};

/// So many keys keep Redis from deciding calls for about a millisecond.
const KEYS_AT_ONCE: usize = 128;

/// A key of counters, with its value as pack_record.lua describes it.
#[derive(Serialize, Deserialize)]
pub struct StoredCounters {
    key: Key,
    value: Vec<u8>,
}

impl StoredCounters {
    /// Tells counters from all else that Weir keeps in Redis, none of which is a run of records.
    fn is_well_formed(&self) -> bool {
        self.key.is_well_formed() && Record::fill(&self.value)
    }

    /// Leaves out what holds only in the region that it is from, which is the records of these
    /// counters and its notes on other regions. Gives None if nothing is left.
    pub fn for_another_region(self, regional: &[CounterId]) -> Option<Self> {
        let is_regional = |id| regional.iter().any(|&counter| is_companion(id, counter));
        let value = Record::filter(&self.value, |id| id != ORIGINS_ID && !is_regional(id));
        (!value.is_empty()).then_some(Self { key: self.key, value })
    }

    fn into_plan(self) -> Plan {
        // A plan finds its node and its lock by a counter. The script gets only that counter's key.
        let limit = Limit { kind: Kind::Quota, rate: Rate { count: 0, period: Period::Fixed(1) } };
        let counter = Counter::new(self.key, CounterId([0; 5]), limit, Op::Check, 0);
        Plan { action: Action::Merge(self.value.into()), ..Plan::applying(vec![counter]) }
    }
}

/// Goes through all counters of a store, a page at a time. A key that exists all the while comes at
/// least once.
pub struct CounterScan<'a>(Pages<'a>);

enum Pages<'a> {
    Embedded { store: &'a Embedded, shards: Range<usize> },
    Redis(KeyScan),
}

impl CounterScan<'_> {
    /// Goes through the counters in this region's Redis, or in another's.
    pub fn of(redis: &Redis) -> Result<Self, StoreError> {
        KeyScan::of_all(redis, "string").map(Pages::Redis).map(Self)
    }

    pub(super) async fn finds_nothing(mut self) -> Result<bool, StoreError> {
        while let Some(page) = self.next_page().await? {
            if !page.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn next_page(&mut self) -> Result<Option<Vec<StoredCounters>>, StoreError> {
        let page = match &mut self.0 {
            Pages::Embedded { store, shards } => {
                tokio::task::yield_now().await;
                shards.next().map(|shard| store.keys_of_shard(shard))
            }
            Pages::Redis(scan) => scan.next_strings().await?,
        };
        Ok(page.map(|page| {
            let all = page.into_iter().map(|(key, value)| StoredCounters { key, value });
            all.filter(StoredCounters::is_well_formed).collect()
        }))
    }
}

impl Store {
    pub fn scan(&self) -> Result<CounterScan<'_>, StoreError> {
        match &self.inner.route {
            Route::Embedded(_, store) => {
                Ok(CounterScan(Pages::Embedded { store, shards: 0..SHARDS }))
            }
            Route::Redis(router) => CounterScan::of(router.redis()),
        }
    }

    /// Raises each counter to what its copy has used, as merge.lua describes. It is safe to repeat.
    pub async fn merge(&self, copies: Vec<StoredCounters>) -> Result<(), StoreError> {
        if !copies.iter().all(StoredCounters::is_well_formed) {
            return Err(StoreError::failed("the backup has a malformed counter"));
        }
        let plans: Vec<_> = copies.into_iter().map(|it| Arc::new(it.into_plan())).collect();
        for plans in plans.chunks(KEYS_AT_ONCE) {
            let results = join_all(plans.iter().map(|plan| self.merge_key(plan))).await;
            results.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    async fn merge_key(&self, plan: &Arc<Plan>) -> Result<(), StoreError> {
        let outcome = match &self.inner.route {
            // A full store would drop other counters to make room.
            Route::Embedded(_, store) if !store.has_room_for(&plan.counters[0].key) => {
                let cause =
                    "the counters do not fit in memory; give `weir serve` more with --max-memory";
                return Err(StoreError::failed(cause));
            }
            Route::Embedded(queue, _) => queue.run(plan, None, None).await,
            Route::Redis(router) => router.run(plan, None, router.longest_wait()).await,
        };
        outcome.map(drop).map_err(|unanswered| unanswered.error)
    }
}
