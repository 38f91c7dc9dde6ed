//! Opens where counters, the directory, the activity and the usage history are kept, and keeps them
//! up to date.

use std::{path::Path, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures_util::future::{OptionFuture, join5};
use itertools::Itertools;
use tokio::sync::watch;

use super::{Settings, leftovers::Leftovers};
use crate::{
    activity::{Leaderboards, history::History},
    backup::StoreParts,
    compat::ActivePolicy,
    counters::{Backend, Embedded, Journal, RedisCounters},
    directory::{Directory, Snapshot, store::DirectoryStore},
    storage::{Clock, Redis, RedisSettings},
    telemetry::{CallMetrics, label},
    usage::UsageHistory,
    webhooks::Outbox,
};

const CHECK_TIERS_EVERY: Duration = Duration::from_millis(500);

/// All that the service keeps, in the data folder or in Redis.
pub struct Stores {
    pub backend: Backend,
    pub directory: Arc<Directory>,
    pub history: Arc<History>,
    pub usage: Arc<UsageHistory>,
    pub leftovers: Arc<Leftovers>,
    journal: Option<Journal>,
    snapshot: Option<Snapshot>,
}

impl Stores {
    /// Opens the stores and reads the directory, unless Redis is away or the policy needs no
    /// directory.
    pub async fn open(settings: &Settings, active: &ActivePolicy) -> anyhow::Result<Self> {
        let max_bytes = settings.max_memory.map(|size| size.as_u64() as usize);
        let mut snapshot = None;
        // The embedded store is used only if no URL is given. A URL that is blank is an error, so
        // that a variable left blank by mistake does not leave each replica counting alone.
        let (backend, store, leaderboards, journal) = if settings.redis.redis.is_empty() {
            let store = Embedded::new(max_bytes.unwrap_or(Embedded::DEFAULT_BYTES));
            let data = &settings.data;
            let journal = Journal::open(data, store.clone()).await?;
            tracing::info!(data = %data.display(), "using the embedded store; give --redis to share counters between replicas");
            (
                Backend::Embedded(store),
                DirectoryStore::in_folder(data)?,
                Leaderboards::in_folder(data)?,
                Some(journal),
            )
        } else {
            let data = Some(settings.data.clone());
            let redis_settings = RedisSettings { max_bytes, data, ..settings.redis.clone() };
            let counters = RedisCounters::connect(&redis_settings).await?;
            let redis = counters.redis().clone();
            snapshot = Some(Snapshot::new(&settings.data, redis.name()));
            (
                Backend::Redis(counters),
                DirectoryStore::in_redis(&redis),
                Leaderboards::in_redis(&redis),
                None,
            )
        };
        let directory = Arc::new(Directory::new(store));
        // Redis is asked again and again, but a data folder will not mend itself.
        if backend.is_reachable()
            && active.has_tenants()
            && let Err(error) = directory.catch_up().await
            && journal.is_some()
        {
            return Err(error.into());
        }
        if let Some(snapshot) = &snapshot
            && active.has_tenants()
        {
            if directory.indexes.is_loading() {
                directory.start_from(snapshot).await;
            } else if directory.indexes.is_empty() {
                directory.restore_from(snapshot).await;
            }
        }
        let leftovers = Leftovers::new(settings, Arc::clone(&directory.indexes), snapshot.clone());
        leftovers.check(&active.policy).await?;
        let leftovers = Arc::new(leftovers);
        let history = Arc::new(History::new(leaderboards));
        let usage = Arc::new(UsageHistory::open(&settings.data, backend.redis())?);
        Ok(Self { backend, directory, history, usage, leftovers, journal, snapshot })
    }

    /// Gives all that a backup has. That includes the webhooks' outbox, which this opens.
    pub fn parts(&self, data: &Path) -> anyhow::Result<StoreParts> {
        Ok(StoreParts {
            backend: self.backend.clone(),
            counters: self.backend.open(Clock::default()),
            directory: Arc::clone(&self.directory),
            usage: Arc::clone(&self.usage),
            activity: Arc::clone(&self.history),
            outbox: Outbox::open(&self.backend, data)?,
        })
    }

    /// Keeps the stores up to date. Once `stop` is closed, it writes what is left and ends.
    pub async fn keep_up(
        self,
        parts: StoreParts,
        active: Arc<ArcSwap<ActivePolicy>>,
        metrics: Arc<CallMetrics>,
        stop: watch::Receiver<()>,
    ) {
        let stopped = || {
            let mut stop = stop.clone();
            async move { stop.changed().await }
        };
        let is_wanted = || self.backend.is_reachable() && active.load().has_tenants();
        let journal = OptionFuture::from(self.journal.map(|journal| journal.run(stopped())));
        let with_redis = OptionFuture::from(match &self.backend {
            Backend::Redis(it) => {
                Some(keep_up_counters(it.clone(), Arc::clone(&active), stop.clone()))
            }
            Backend::Embedded(_) => None,
        });
        let peers = self.backend.redis().map_or(&[][..], Redis::peers);
        let keep_snapshot = OptionFuture::from(self.snapshot.as_ref().map(|snapshot| {
            self.directory.keep_snapshot(
                snapshot,
                || is_wanted() && self.leftovers.has_passed(),
                stopped(),
            )
        }));
        let keep_history = self.history.follow(&metrics.activity, stopped());
        let keep_usage = self.usage.keep_up(|| active.load().kept_days(), stopped());
        tokio::select! {
            _ = join5(journal, with_redis, keep_history, keep_usage, keep_snapshot) => {}
            _ = self.directory.follow(is_wanted) => {}
            _ = self.directory.follow_peers(peers, is_wanted) => {}
            _ = parts.join_peers(|| active.load().policy.regional_counters()) => {}
            _ = report_lost_tiers(&self.directory, &active) => {}
        }
    }
}

/// Does the upkeep of the counters in Redis until `stop` is closed. With other regions, that is
/// work for every call, so it gets a thread of its own.
async fn keep_up_counters(
    counters: RedisCounters,
    active: Arc<ArcSwap<ActivePolicy>>,
    stop: watch::Receiver<()>,
) {
    let has_peers = !counters.redis().peers().is_empty();
    let upkeep = async move {
        let domains = || {
            active.load().policy.domains().iter().map(|domain| domain.name().to_string()).collect()
        };
        let stopped = || {
            let mut stop = stop.clone();
            async move { stop.changed().await }
        };
        counters.keep_up(domains, stopped).await;
    };
    if !has_peers {
        return upkeep.await;
    }
    let on_own_thread = tokio::task::spawn_blocking(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("the workers' runtimes were made in the same way").block_on(upkeep);
    });
    on_own_thread.await.expect("the upkeep does not panic");
}

/// Keeps a gauge of the tenants whose tier the policy lacks, and logs each such tier once.
async fn report_lost_tiers(directory: &Directory, active: &ArcSwap<ActivePolicy>) {
    let mut reported = Vec::new();
    loop {
        let mut lost = Vec::new();
        for domain in active.load().policy.native_domains() {
            let tiers = directory.lost_tiers(domain);
            let tenants: usize = tiers.iter().map(|(_, count)| count).sum();
            metrics::gauge!("weir_tenants_without_tier", "domain" => label(&domain.name))
                .set(tenants as f64);
            lost.extend(
                tiers.into_iter().map(|(tier, tenants)| ((domain.name.clone(), tier), tenants)),
            );
        }
        for ((domain, tier), tenants) in lost.iter().filter(|(name, _)| !reported.contains(name)) {
            let (domain, tier) = (&**domain, &**tier);
            tracing::warn!(
                domain,
                tier,
                tenants,
                "the policy lacks a tier that tenants have; they get the default one"
            );
        }
        reported = lost.into_iter().map(|(name, _)| name).collect_vec();
        tokio::time::sleep(CHECK_TIERS_EVERY).await;
    }
}
