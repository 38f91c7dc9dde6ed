//! Carries out plans, all or nothing, by running one script in process or in Redis. Beside the
//! counters it keeps a ledger and score boards.

mod across_slots;
mod boards;
mod clock;
mod database;
mod embedded;
mod error;
mod fallback;
mod floods;
mod inspection;
mod key;
mod ledger;
mod plan;
mod queue;
mod redis;
mod script;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

pub use self::{
    boards::{Boards, Scores, Update},
    clock::{Clock, system_time},
    embedded::{Embedded, Interpreter, Journal},
    error::StoreError,
    inspection::{Inspector, NodeFacts, Persistence},
    key::Key,
    ledger::{Commit, Ledger, News, Note, Write},
    plan::{Action, Cause, Counter, Extras, Fit, MAX_COUNTERS, Op, Outcome, Plan, Reading},
    redis::{Redis, RedisSettings, RedisSetupError},
};
use self::{
    floods::Floods,
    queue::Queue,
    redis::{Router, Side},
};
use crate::limit::Millis;

const MAX_KEYS_BESIDE: usize = 1_000_000;
/// The rest of a caller's patience is left for deciding without Redis.
const PATIENCE_FOR_REDIS: f64 = 0.75;

/// Where counters are kept. A process has one.
#[derive(Clone)]
pub enum Backend {
    Embedded(Embedded),
    Redis(Redis),
}

impl Backend {
    /// Opens a way in for one worker, with queues and connections on that worker's runtime.
    pub fn open(&self, clock: Clock) -> Store {
        let route = match self {
            Self::Embedded(embedded) => {
                Route::Embedded(embedded.open(clock.clone()), embedded.clone())
            }
            Self::Redis(redis) => Route::Redis(Router::new(redis.clone(), clock.clone())),
        };
        Store { way: Arc::new(Way { route, clock, floods: Floods::default() }), falls_back: true }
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
pub struct Store {
    way: Arc<Way>,
    falls_back: bool,
}

struct Way {
    route: Route,
    clock: Clock,
    floods: Floods,
}

enum Route {
    Embedded(Queue, Embedded),
    Redis(Router),
}

impl Store {
    /// The same, but it fails where this one would decide without Redis.
    pub fn exact(&self) -> Self {
        Self { falls_back: false, ..self.clone() }
    }

    /// As `apply`, but a call that keeps being refused may get its last answer again.
    pub async fn decide(
        &self,
        plan: &Arc<Plan>,
        patience: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let Way { clock, floods, .. } = &*self.way;
        match floods.recall(plan, || clock.steady_time()) {
            Ok(outcome) => Ok(outcome),
            Err(asked) => {
                let result = self.apply(Arc::clone(plan), patience).await;
                result.inspect(|outcome| floods.note(plan, asked, outcome))
            }
        }
    }

    /// Answers within `patience`, or Redis's own timeout if that is shorter.
    pub async fn apply(
        &self,
        plan: Arc<Plan>,
        patience: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let result = match &self.way.route {
            Route::Embedded(queue, _) => on_its_calendar(|time| queue.run(&plan, time, None)).await,
            Route::Redis(router) => {
                let timeout = router.timeout();
                let wait =
                    patience.map_or(timeout, |it| it.mul_f64(PATIENCE_FOR_REDIS).min(timeout));
                if router.spans_slots(&plan) {
                    // In a task of its own, so that a give-back survives the caller's leaving.
                    let task = across_slots::apply(self.clone(), Arc::clone(&plan), wait, timeout);
                    tokio::spawn(task).await.map_err(StoreError::failed)?
                } else {
                    self.run_in_redis(&plan, Instant::now() + wait).await
                }
            }
        };
        Floods::relieve(&plan);
        result
    }

    /// The keys under this one's hash tag. It takes a look at every key of the node.
    pub async fn keys_beside(&self, key: Key) -> Result<Vec<Key>, StoreError> {
        let keys = match &self.way.route {
            Route::Embedded(_, embedded) => embedded.keys_beside(key).await,
            Route::Redis(router) => {
                Side::new(&router.redis, key).keys_under_tag(MAX_KEYS_BESIDE).await?
            }
        };
        let too_many =
            || StoreError::failed(format_args!("the client has over {MAX_KEYS_BESIDE} keys"));
        Some(keys).filter(|keys| keys.len() <= MAX_KEYS_BESIDE).ok_or_else(too_many)
    }

    /// For a plan that one node can carry out.
    async fn run_in_redis(
        &self,
        plan: &Arc<Plan>,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let Route::Redis(router) = &self.way.route else { unreachable!("only Redis has nodes") };
        let run = || on_its_calendar(|time| router.run(plan, time, deadline));
        if !self.falls_back {
            return run().await;
        }
        let fallback = router.redis.fallback();
        let now = || self.way.clock.manual_time().unwrap_or_else(|| fallback.now());
        let is_ours = matches!(&plan.action, Action::GiveBack(charge) if charge.is_degraded());
        let here =
            if is_ours { Some(fallback.run(plan, now())?) } else { fallback.guard(plan, now) };
        match here {
            Some(outcome) if is_ours || !outcome.fits() => {
                fallback.owe(plan, &outcome);
                Ok(outcome)
            }
            guarded => run().await.or_else(|error| fallback.stand_in(plan, guarded, &error, now())),
        }
    }
}

/// Runs it again by the store's time, if that is too far from ours for a quota's period.
async fn on_its_calendar<Run: Future<Output = Result<Outcome, StoreError>>>(
    run: impl Fn(Option<Millis>) -> Run,
) -> Result<Outcome, StoreError> {
    let mut known_time = None;
    loop {
        match run(known_time).await {
            Err(StoreError::WrongCalendar { store_time }) if known_time.is_none() => {
                known_time = Some(store_time);
            }
            result => return result,
        }
    }
}
