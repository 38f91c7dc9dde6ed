use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use arc_swap::ArcSwap;
use weir::{
    api::{Frontend, rls},
    compat::{ActivePolicy, FormatSettings, Policy, Statistics},
    counters::{Backend, Embedded, RedisCounters, Store},
    decision::Limiter,
    proto::envoy::RateLimitRequest,
    storage::{Clock, RedisSettings},
    telemetry::CallMetrics,
};

use super::{
    PATIENCE,
    calls::{Answer, Service},
    redis::{Cluster, RedisServer},
};

/// One of the three stores, with a clock that the test moves.
pub struct Stores {
    backend: Backend,
    now: Arc<AtomicU64>,
    pub servers: Vec<RedisServer>,
}

impl Stores {
    pub fn embedded() -> Self {
        Self::new(Backend::Embedded(Embedded::new(Embedded::DEFAULT_BYTES)), Vec::new())
    }

    pub async fn redis() -> Self {
        Self::on(vec![RedisServer::start().await]).await
    }

    pub async fn cluster() -> Self {
        Self::on(Cluster::start().await.nodes).await
    }

    /// A Redis that is never there, with this data folder.
    pub async fn without_redis(data: &Path) -> Self {
        let mut stores = Self::embedded();
        let settings = RedisSettings {
            redis: vec!["unix:///no/such/redis".into()],
            redis_timeout: PATIENCE,
            data: Some(data.into()),
            clock: Clock::manual(Arc::clone(&stores.now)),
            ..RedisSettings::default()
        };
        stores.backend = Backend::Redis(RedisCounters::connect(&settings).await.unwrap());
        stores
    }

    /// How many charges wait to be written back to Redis.
    pub fn debts(&self) -> usize {
        let Backend::Redis(redis) = &self.backend else { return 0 };
        redis.debts()
    }

    async fn on(servers: Vec<RedisServer>) -> Self {
        let settings = RedisSettings {
            redis: vec![servers[0].url()],
            redis_timeout: PATIENCE,
            ..RedisSettings::default()
        };
        Self::new(Backend::Redis(RedisCounters::connect(&settings).await.unwrap()), servers)
    }

    fn new(backend: Backend, servers: Vec<RedisServer>) -> Self {
        let stores = Self { backend, now: Arc::default(), servers };
        stores.set_date("2027-03-10T12:00:00");
        stores
    }

    pub fn now(&self) -> u64 {
        self.now.load(Ordering::Relaxed)
    }

    pub fn set_time(&self, millis: u64) {
        self.now.store(millis, Ordering::Relaxed);
    }

    pub fn set_date(&self, utc: &str) {
        self.set_time(format!("{utc}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64);
    }

    pub fn wait(&self, millis: u64) {
        self.set_time(self.now() + millis);
    }

    pub fn open(&self) -> Store {
        self.backend.open(Clock::manual(Arc::clone(&self.now)))
    }

    /// A replica with this policy for domain `api`.
    pub fn replica(&self, policy: &str) -> Frontend {
        self.replica_with(policy, &FormatSettings::default())
    }

    pub fn replica_with(&self, policy: &str, settings: &FormatSettings) -> Frontend {
        let policy =
            Policy::parse(Path::new("test.yaml"), &format!("domain: api\n{policy}"), settings);
        let active = ActivePolicy::new(policy.unwrap_or_else(|problems| panic!("{problems}")));
        let metrics = Arc::new(CallMetrics::new(1000));
        let statistics = Statistics::new(Arc::clone(&metrics), 1000).into();
        let limiter = Limiter::new(Arc::default(), self.open(), metrics).into();
        Frontend::new(limiter, Arc::new(ArcSwap::from_pointee(active)), statistics)
    }
}

impl Service for Frontend {
    async fn send(&self, request: RateLimitRequest) -> Result<Answer, tonic::Status> {
        Ok(Answer(rls::should_rate_limit(self, &request, None).await?))
    }
}
