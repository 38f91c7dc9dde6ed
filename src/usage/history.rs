//! Keeps the history up to date in the background, and answers queries from it.

use std::{
    ops::{Range, RangeInclusive},
    path::Path,
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout},
};

use super::{
    Day, HistoryFaults, KeptDays, Totals, TotalsError, UsageBuffer, UsageStore, delivery::Delivery,
    faults::Chore, fold::fold, packing::in_background, store::Partition,
};
use crate::{
    limit::Millis,
    policy::lowercase,
    storage::{PerPeer, Redis, StoreError},
};

/// A batch that Redis has not taken is saved when the next is made, so a kill loses at most two.
const SEAL_EVERY: Duration = Duration::from_millis(500);
/// Even with nothing to send, a replica looks this often whether Redis has lost its batches.
const CHECK_EVERY: Duration = Duration::from_secs(3);
/// One of the replicas folds each partition this often.
const FOLD_EVERY: Duration = Duration::from_secs(30);
/// A replica that stops waits this long for the store to take its last batches.
const LAST_WAIT: Duration = Duration::from_secs(3);
/// After a fold for a query, the next waits this many times as long as that took, up to a second.
const REST_AFTER_FOLD: u32 = 3;
const MAX_REST: Duration = Duration::from_secs(1);
const PIECES_PER_READ: usize = 16;

/// Which rows are to be read.
pub struct UsageQuery<'a> {
    pub domain: &'a str,
    /// This names one tenant as it is shown, or is None for all.
    pub tenant: Option<&'a str>,
    pub days: RangeInclusive<Day>,
}

/// One replica's part in the history, and its way to read that of all replicas.
pub struct UsageHistory {
    pub store: UsageStore,
    delivery: Arc<Delivery>,
    pub(super) redis: Option<Redis>,
    pub(super) peers: PerPeer<UsageStore>,
    sealed: Notify,
    /// Each partition has the times at which its last fold for a query began and ended.
    caught_up: [Mutex<Option<Range<Instant>>>; Partition::COUNT],
}

impl UsageHistory {
    /// Keeps the history in Redis, or else in the data folder.
    pub fn open(folder: &Path, redis: Option<&Redis>) -> anyhow::Result<Self> {
        let in_redis = redis.map(UsageStore::in_redis);
        Ok(Self {
            store: in_redis.map_or_else(|| UsageStore::in_folder(folder), Ok)?,
            delivery: Arc::new(Delivery::new(folder, redis)),
            redis: redis.cloned(),
            peers: PerPeer::new(redis, UsageStore::in_redis),
            sealed: Notify::new(),
            caught_up: Default::default(),
        })
    }

    pub fn buffer(&self) -> Arc<UsageBuffer> {
        Arc::clone(&self.delivery.buffer)
    }

    pub fn faults(&self) -> HistoryFaults {
        self.delivery.faults.faults()
    }

    fn is_reachable(&self) -> bool {
        self.redis.as_ref().is_none_or(Redis::is_reachable)
    }

    /// Delivers and folds until `stop` ends, and then delivers or saves what is left. `kept_days`
    /// gives None while the policy has no domain with tenants.
    pub async fn keep_up(&self, kept_days: impl Fn() -> Option<KeptDays>, stop: impl Future) {
        tokio::select! {
            _ = stop => {}
            _ = self.keep_sealing() => {}
            _ = join_all(Partition::all().map(|partition| self.keep_sending(partition))) => {}
            _ = self.keep_adopting() => {}
            _ = self.keep_folding(kept_days) => {}
        }
        self.seal().await;
        join_all(Partition::all().map(async |partition| {
            let sending = timeout(LAST_WAIT, self.delivery.send(&self.store, partition));
            if !(self.is_reachable() && matches!(sending.await, Ok(Ok(())))) {
                self.delivery.save_for_later(partition).await;
            }
        }))
        .await;
    }

    async fn seal(&self) {
        if let Err(error) = self.delivery.seal().await {
            tracing::error!("the usage of the latest calls is lost: {error}");
        }
    }

    async fn keep_sealing(&self) {
        let mut ticks = interval(SEAL_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.seal().await;
            self.sealed.notify_waiters();
        }
    }

    /// Each partition is sent by itself, so that a silent node of a Cluster holds up no other.
    async fn keep_sending(&self, partition: Partition) {
        let mut checked = Instant::now();
        loop {
            self.sealed.notified().await;
            let is_due =
                self.delivery.has_waiting(partition).await || checked.elapsed() >= CHECK_EVERY;
            if is_due
                && self.is_reachable()
                && self.delivery.send(&self.store, partition).await.is_ok()
            {
                checked = Instant::now();
            }
        }
    }

    async fn keep_adopting(&self) {
        loop {
            if self.is_reachable() {
                // The failure is noted, and a file stays until it has been sent.
                let _ = self.delivery.adopt(&self.store).await;
            }
            sleep(CHECK_EVERY).await;
        }
    }

    /// Folds one partition after the other, unless another replica has done so lately.
    async fn keep_folding(&self, kept_days: impl Fn() -> Option<KeptDays>) {
        let pause = FOLD_EVERY / Partition::COUNT as u32;
        for partition in Partition::all().cycle() {
            sleep(pause).await;
            let Some(kept_days) = kept_days().filter(|_| self.is_reachable()) else { continue };
            let folded = async {
                let store = &mut *self.store.partition(partition).await;
                match store.take_turn((FOLD_EVERY - pause).as_millis() as Millis).await? {
                    true => fold(store, partition, &kept_days).await,
                    false => Ok(()),
                }
            };
            self.delivery.faults.note(Chore::Fold(partition), &folded.await);
        }
    }

    /// Brings the day records of one tenant, or of all, up to date with this replica's calls and
    /// with all that other replicas have delivered.
    pub async fn catch_up(
        &self,
        tenant: Option<&str>,
        kept_days: &KeptDays,
    ) -> Result<(), StoreError> {
        let asked = Instant::now();
        self.delivery.adopt(&self.store).await?;
        for partition in Partition::all_of(tenant) {
            self.catch_up_partition(partition, asked, kept_days).await?;
        }
        Ok(())
    }

    /// Queries that wait together share one fold, so many queries cost little more than a few.
    async fn catch_up_partition(
        &self,
        partition: Partition,
        asked: Instant,
        kept_days: &KeptDays,
    ) -> Result<(), StoreError> {
        let mut last = self.caught_up[partition.place()].lock().await;
        match &*last {
            Some(last) if last.start > asked => return Ok(()),
            Some(last) => {
                sleep_until(last.end + MAX_REST.min((last.end - last.start) * REST_AFTER_FOLD))
                    .await
            }
            None => {}
        }
        let began = Instant::now();
        self.delivery.seal().await?;
        self.delivery.send(&self.store, partition).await?;
        let folded = fold(&mut *self.store.partition(partition).await, partition, kept_days).await;
        self.delivery.faults.note(Chore::Fold(partition), &folded);
        *last = folded.is_ok().then(|| began..Instant::now());
        folded
    }
}

impl UsageQuery<'_> {
    /// Adds the rows that one store has to the totals.
    pub async fn add_to(
        &self,
        mut totals: Totals,
        store: &UsageStore,
    ) -> Result<Totals, TotalsError> {
        let (domain, mut pieces) = (lowercase(self.domain), store.pieces(self.tenant).await?);
        pieces.retain(|piece| piece.domain == domain && self.days.contains(&piece.day));
        for pieces in pieces.chunks(PIECES_PER_READ) {
            let days: Vec<Day> = pieces.iter().map(|piece| piece.day).collect();
            let (records, tenant) = (store.read(pieces).await?, self.tenant.map(str::to_owned));
            let add = move || {
                for (day, mut rows) in days.into_iter().zip(records) {
                    rows.retain(|row| {
                        tenant.as_ref().is_none_or(|tenant| row.key.tenant == tenant)
                    });
                    totals.add(day, rows)?;
                }
                Ok::<_, TotalsError>(totals)
            };
            totals = in_background(move || Ok(add())).await??;
        }
        Ok(totals)
    }
}
