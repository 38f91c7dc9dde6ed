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

use crate::network::World;

/// Replicas have counted each other after this long.
const HEARTBEATS: Duration = Duration::from_millis(1_100);

struct Replica {
    /// One for each worker.
    limiters: [Limiter; 2],
    stop: watch::Sender<()>,
    upkeep: JoinHandle<()>,
}

pub struct Fleet {
    pub world: World,
    replicas: Vec<RwLock<Option<Replica>>>,
    active: ActivePolicy,
    metrics: Arc<CallMetrics>,
    data: TempDir,
}

impl Fleet {
    pub async fn start(world: &World, replicas: usize, policy: &str) -> Self {
        let policy = Policy::parse(Path::new("story.yaml"), policy, &FormatSettings::default());
        let policy = policy.unwrap_or_else(|problems| panic!("{problems}"));
        let fleet = Self {
            world: world.clone(),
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

    /// Stops a replica in order, once its calls are done, and starts it on the same data folder.
    pub async fn restart(&self, number: usize) {
        let mut place = self.replicas[number].write().await;
        if let Some(Replica { limiters, stop, upkeep }) = place.take() {
            drop((limiters, stop));
            upkeep.await.unwrap();
        }
        let settings = RedisSettings {
            redis: vec!["redis:0".into()],
            redis_timeout: Duration::from_secs(1),
            // This has room for the usage of a day or longer, and not for all that is briefer.
            max_debt_bytes: Some(3_000),
            data: Some(self.data.path().join(number.to_string())),
            clock: self.world.clock.clone(),
            network: Some(self.world.network(number)),
            ..RedisSettings::default()
        };
        let redis = RedisCounters::connect(&settings).await.unwrap();
        let limiters = [(); 2].map(|()| {
            let store = Backend::Redis(redis.clone()).open(self.world.clock.clone());
            Limiter::new(Arc::default(), store, Arc::clone(&self.metrics))
        });
        let (stop, stopped) = watch::channel(());
        let upkeep = spawn_local(async move {
            let until_stopped = || {
                let mut stopped = stopped.clone();
                async move { stopped.changed().await }
            };
            redis.keep_up(|| vec!["story".to_owned()], until_stopped).await;
        });
        *place = Some(Replica { limiters, stop, upkeep });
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
