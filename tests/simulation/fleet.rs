//! Real replicas, each with its own store and data folder.

use std::{path::Path, sync::Arc, time::Duration};

use tempfile::TempDir;
use tokio::{
    sync::{RwLock, watch},
    task::{JoinHandle, spawn_local},
    time::sleep,
};
use weir::{
    compat::{ActivePolicy, AnyDomain, FormatSettings, Policy},
    counters::{Backend, RedisCounters},
    decision::{Call, DecideError, Decision, Limiter},
    storage::RedisSettings,
    telemetry::CallMetrics,
};

use crate::network::{Condition, Links, World};

/// Replicas have counted each other after this long.
const HEARTBEATS: Duration = Duration::from_millis(1_100);

struct Replica {
    /// One for each worker.
    limiters: [Limiter; 2],
    counters: RedisCounters,
    stop: watch::Sender<()>,
    upkeep: JoinHandle<()>,
}

pub struct Fleet {
    pub world: World,
    /// This has every region, this one included.
    worlds: Vec<World>,
    max_stream_bytes: Option<u64>,
    replicas: Vec<RwLock<Option<Replica>>>,
    active: ActivePolicy,
    metrics: Arc<CallMetrics>,
    data: TempDir,
}

impl Fleet {
    pub async fn start(world: &World, replicas: usize, policy: &str) -> Self {
        Self::start_region(world, std::slice::from_ref(world), replicas, policy, None).await
    }

    /// Starts the replicas of one of these regions, which have all others for their peers.
    pub async fn start_region(
        world: &World,
        worlds: &[World],
        replicas: usize,
        policy: &str,
        max_stream_bytes: Option<u64>,
    ) -> Self {
        let policy = Policy::parse(Path::new("story.yaml"), policy, &FormatSettings::default());
        let policy = policy.unwrap_or_else(|problems| panic!("{problems}"));
        let fleet = Self {
            world: world.clone(),
            worlds: worlds.to_vec(),
            max_stream_bytes,
            replicas: (0..replicas).map(|_| RwLock::new(None)).collect(),
            active: ActivePolicy::new(policy),
            metrics: CallMetrics::new(100).into(),
            data: tempfile::tempdir().unwrap(),
        };
        for number in 0..replicas {
            fleet.restart(number).await;
            sleep(Duration::from_millis(fastrand::u64(..100))).await;
        }
        sleep(HEARTBEATS).await;
        fleet
    }

    pub fn size(&self) -> usize {
        self.replicas.len()
    }

    /// Chooses one of the replicas that take calls now.
    pub fn any_running(&self) -> usize {
        let is_running = |n: &usize| self.replicas[*n].try_read().is_ok_and(|it| it.is_some());
        fastrand::choice((0..self.size()).filter(is_running).collect::<Vec<_>>()).unwrap()
    }

    /// Says whether some replica keeps charges back because a peer's stream is full.
    pub fn has_full_stream(&self) -> bool {
        self.running().any(|it| it.backlogs().any(|(_, backlog)| backlog.is_full))
    }

    /// Says whether all replicas take some peer to be cut off. Only one reads from that peer, and
    /// the others learn a moment later that it has been heard.
    pub fn has_cut_off_peer(&self) -> bool {
        let now = self.world.clock.local_time();
        (0..self.worlds.len() - 1)
            .any(|peer| self.running().all(|it| it.redis().peers()[peer].is_cut_off(now)))
    }

    fn running(&self) -> impl Iterator<Item = RedisCounters> {
        self.replicas.iter().filter_map(|it| Some(it.try_read().ok()?.as_ref()?.counters.clone()))
    }

    /// Ends a replica at once, so that it neither sends nor saves anything more.
    pub async fn kill(&self, number: usize) {
        self.world.set(Links { replica: Some(number), node: None }, Condition::Down);
        self.replicas[number].write().await.take().unwrap().upkeep.abort();
    }

    /// Stops a replica in order, once its calls are done, and starts it on the same data folder.
    pub async fn restart(&self, number: usize) {
        let mut place = self.replicas[number].write().await;
        if let Some(Replica { limiters, counters, stop, upkeep }) = place.take() {
            drop((limiters, counters, stop));
            upkeep.await.unwrap();
        }
        let name = |world: &World| format!("region-{}", world.region);
        let settings = RedisSettings {
            redis: vec![self.world.address()],
            region: (self.worlds.len() > 1).then(|| name(&self.world)),
            peer: self.worlds.iter().map(|it| format!("{}={}", name(it), it.address())).collect(),
            max_stream_bytes: self.max_stream_bytes,
            redis_timeout: Duration::from_secs(1),
            // This has room for the usage of a day or longer, and not for all that is briefer.
            max_debt_bytes: Some(3_000),
            data: Some(self.data.path().join(number.to_string())),
            clock: self.world.clock.clone(),
            network: Some(self.world.network(number, &self.worlds)),
            ..RedisSettings::default()
        };
        let redis = RedisCounters::connect(&settings).await.unwrap();
        let limiters = [(); 2].map(|()| {
            let store = Backend::Redis(redis.clone()).open(self.world.clock.clone());
            Limiter::new(Arc::default(), store, Arc::clone(&self.metrics))
        });
        let (counters, (stop, stopped)) = (redis.clone(), watch::channel(()));
        let upkeep = spawn_local(async move {
            let until_stopped = || {
                let mut stopped = stopped.clone();
                async move { stopped.changed().await }
            };
            redis.keep_up(|| vec!["story".to_owned()], until_stopped).await;
        });
        *place = Some(Replica { limiters, counters, stop, upkeep });
    }

    pub async fn decide<'a>(
        &'a self,
        number: usize,
        call: &'a Call<'a>,
    ) -> Result<Decision<'a>, DecideError> {
        let replica = self.replicas[number].read().await;
        let limiter = fastrand::choice(&replica.as_ref().unwrap().limiters).unwrap();
        let domain = self.active.policy.domain(call.domain).and_then(AnyDomain::as_native).unwrap();
        limiter.decide(domain, self.active.metrics(domain.number), call).await
    }
}
