//! Carries out plans, all or nothing, by running one script in process or in Redis. Beside the
//! counters it keeps a ledger and score boards.

mod across_slots;
mod boards;
mod clock;
mod database;
mod embedded;
mod error;
mod key;
mod ledger;
mod plan;
mod queue;
mod redis;
mod script;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;

pub use self::{
    boards::{Boards, Scores, Update},
    clock::{Clock, system_time},
    embedded::{Embedded, Interpreter, Journal},
    error::StoreError,
    key::Key,
    ledger::{Commit, Ledger, News, Note, Write},
    plan::{Action, Cause, Counter, Extras, Fit, MAX_COUNTERS, Op, Outcome, Plan, Reading},
    redis::{Redis, RedisSettings, RedisSetupError},
};
use self::{
    queue::Queue,
    redis::{Router, Side},
};

const MAX_KEYS_BESIDE: usize = 1_000_000;

/// Where counters are kept. A process has one.
#[derive(Clone)]
pub enum Backend {
    Embedded(Embedded),
    Redis(Redis),
}

impl Backend {
    /// Opens a way in for one worker, with queues and connections on that worker's runtime.
    pub fn open(&self, clock: Clock) -> Store {
        match self {
            Self::Embedded(embedded) => {
                Store(Route::Embedded(embedded.open(clock), embedded.clone()))
            }
            Self::Redis(redis) => Store(Route::Redis(Arc::new(Router::new(redis.clone(), clock)))),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Embedded(_) => "embedded",
            Self::Redis(redis) if redis.is_cluster() => "Redis Cluster",
            Self::Redis(_) => "Redis",
        }
    }

    pub fn is_reachable(&self) -> bool {
        match self {
            Self::Embedded(_) => true,
            Self::Redis(redis) => redis.is_reachable(),
        }
    }
}

#[derive(Clone)]
pub struct Store(Route);

#[derive(Clone)]
enum Route {
    Embedded(Queue, Embedded),
    Redis(Arc<Router>),
}

impl Store {
    /// Answers within `patience`, or Redis's own timeout if that is shorter.
    pub async fn apply(
        &self,
        plan: Arc<Plan>,
        patience: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let Route::Redis(router) = &self.0 else {
            return self.run_script(plan).await;
        };
        let timeout = router.timeout();
        let patience = patience.map_or(timeout, |patience| patience.min(timeout));
        let work = async {
            if router.spans_slots(&plan) {
                // In a task of its own, so that a give-back survives the caller's leaving.
                let task = tokio::spawn(across_slots::apply(self.clone(), plan, timeout, patience));
                task.await.map_err(StoreError::failed)?
            } else {
                self.run_script(plan).await
            }
        };
        within(patience, work).await
    }

    /// The keys under this one's hash tag. It takes a look at every key of the node.
    pub async fn keys_beside(&self, key: Key) -> Result<Vec<Key>, StoreError> {
        let keys = match &self.0 {
            Route::Embedded(_, embedded) => embedded.keys_beside(key).await,
            Route::Redis(router) => {
                Side::new(&router.redis, key).keys_under_tag(MAX_KEYS_BESIDE).await?
            }
        };
        let too_many =
            || StoreError::failed(format_args!("the client has over {MAX_KEYS_BESIDE} keys"));
        Some(keys).filter(|keys| keys.len() <= MAX_KEYS_BESIDE).ok_or_else(too_many)
    }

    async fn run_script(&self, plan: Arc<Plan>) -> Result<Outcome, StoreError> {
        let mut known_time = None;
        loop {
            let result = match &self.0 {
                Route::Embedded(queue, _) => queue.run(&plan, known_time).await,
                Route::Redis(router) => router.run(&plan, known_time).await,
            };
            match result {
                Err(StoreError::WrongCalendar { store_time }) if known_time.is_none() => {
                    known_time = Some(store_time);
                }
                result => return result,
            }
        }
    }
}

/// Not an `async fn`, which would hold `work` twice in every call's future.
fn within(
    timeout: Duration,
    work: impl Future<Output = Result<Outcome, StoreError>>,
) -> impl Future<Output = Result<Outcome, StoreError>> {
    tokio::time::timeout(timeout, work).map(|result| result.unwrap_or(Err(StoreError::TimedOut)))
}
