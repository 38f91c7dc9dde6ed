//! Keeps the counters, and charges a call to all of its counters or to none.
//!
//! A [`Plan`] comes in, which lists the counters and what to do to each. An [`Outcome`] goes out,
//! which has a reading of each counter. All arithmetic is in one Lua script, which runs in Redis
//! or, for the embedded store, in this process. While Redis is away, `fallback` stands in for it.
//! `regions` repeats each charge in the other regions. Both keep what they owe as `debts`.

mod across_slots;
mod debts;
mod embedded;
mod fallback;
mod plan;
mod queue;
mod redis;
mod refusal_cache;
mod regions;
mod script;
mod table;
mod transfer;

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;

pub use self::{
    embedded::{Embedded, Journal, OfflineCounters},
    plan::{
        Action, Cause, Counter, Extras, Fit, Late, MAX_COUNTERS, Op, Origin, Outcome, Part, Plan,
        PoolTerms, Reading, StreamPosition,
    },
    redis::RedisCounters,
    regions::{PeerBacklog, Stream, StreamStart},
    transfer::{CounterScan, StoredCounters},
};
use self::{
    queue::{Queue, Unanswered, Wait},
    redis::Router,
    refusal_cache::RefusalCache,
};
use crate::{
    limit::Millis,
    storage::{Clock, Key, Redis, StoreError, redis::KeyScan},
};

const MAX_KEYS_BESIDE: usize = 1_000_000;
/// A call waits for Redis during this part of its timeout. The rest is left for deciding without
/// Redis.
const REDIS_SHARE_OF_TIMEOUT: f64 = 0.75;

/// Where counters are kept. A process has one.
#[derive(Clone)]
pub enum Backend {
    Embedded(Embedded),
    Redis(RedisCounters),
}

impl Backend {
    /// Opens the store for one worker, with queues and connections on that worker's runtime.
    pub fn open(&self, clock: Clock) -> Store {
        let route = match self {
            Self::Embedded(embedded) => {
                Route::Embedded(embedded.open(clock.clone()), embedded.clone())
            }
            Self::Redis(counters) => Route::Redis(Router::new(counters.clone(), clock.clone())),
        };
        Store {
            inner: Arc::new(StoreInner { route, clock, refusals: RefusalCache::default() }),
            falls_back: true,
        }
    }

    pub fn redis(&self) -> Option<&Redis> {
        let Self::Redis(counters) = self else { return None };
        Some(counters.redis())
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Embedded(_) => "embedded",
            Self::Redis(counters) => counters.redis().topology().kind(),
        }
    }

    pub fn is_reachable(&self) -> bool {
        match self {
            Self::Embedded(_) => true,
            Self::Redis(counters) => counters.redis().is_reachable(),
        }
    }

    /// Says whether the store has ever answered, which shows that its address is right.
    pub fn has_answered(&self) -> bool {
        match self {
            Self::Embedded(_) => true,
            Self::Redis(counters) => counters.redis().has_answered(),
        }
    }

    /// Says whether the store is really deciding the calls.
    pub fn is_up(&self) -> bool {
        match self {
            Self::Embedded(_) => true,
            Self::Redis(counters) => counters.is_up(),
        }
    }
}

/// Carries out the plans of one worker, in whichever [`Backend`] the process has.
#[derive(Clone)]
pub struct Store {
    inner: Arc<StoreInner>,
    falls_back: bool,
}

struct StoreInner {
    route: Route,
    clock: Clock,
    refusals: RefusalCache,
}

enum Route {
    Embedded(Queue, Embedded),
    Redis(Router),
}

impl Store {
    /// Returns the same store, except that it fails where this one would decide without Redis.
    pub fn exact(&self) -> Self {
        Self { falls_back: false, ..self.clone() }
    }

    /// Gives the time by the store's clock, as far as that is known without asking it.
    pub fn now(&self) -> Millis {
        match (&self.inner.route, &self.inner.clock) {
            (Route::Redis(router), Clock::Store) => router.redis().time().now(),
            (_, clock) => clock.local_time(),
        }
    }

    /// Does what [`Self::apply`] does, except that a call which keeps being refused may get its
    /// last answer again.
    pub async fn decide(
        &self,
        plan: &Arc<Plan>,
        timeout: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let StoreInner { clock, refusals, .. } = &*self.inner;
        match refusals.recall(plan, clock.steady_time()) {
            Ok(outcome) => Ok(outcome),
            Err(asked) => {
                let result = self.apply(Arc::clone(plan), timeout).await;
                result.inspect(|outcome| refusals.note(plan, asked, outcome))
            }
        }
    }

    /// Gives the plan's last refusal, if the plan cannot fit yet. This serves where the store
    /// cannot be asked.
    pub fn known_refusal(&self, plan: &Plan) -> Option<Outcome> {
        self.inner.refusals.last_refusal(plan, self.inner.clock.steady_time())
    }

    /// Carries out a plan. It waits for a silent Redis for most of `timeout`, and at most for
    /// `--redis-timeout`. A delay of Weir's own can make it take longer, and the embedded store has
    /// no timeout.
    pub async fn apply(
        &self,
        plan: Arc<Plan>,
        timeout: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let result = match &self.inner.route {
            Route::Embedded(queue, _) => retry_with_store_time(|time| queue.run(&plan, time, None))
                .await
                .map_err(|it| it.error),
            Route::Redis(router) => {
                let length = timeout.map_or(Duration::MAX, |it| it.mul_f64(REDIS_SHARE_OF_TIMEOUT));
                match router.spans_slots(&plan) {
                    true => self.run_across_slots(&plan, router.wait(length)).await,
                    false => self.run_in_redis(&plan, router.wait(length)).await,
                }
            }
        };
        RefusalCache::note_room_made(&plan);
        result
    }

    /// Lists the keys under this one's hash tag. That takes a look at every key of the node.
    pub async fn keys_beside(&self, key: Key) -> Result<Vec<Key>, StoreError> {
        let keys = match &self.inner.route {
            Route::Embedded(_, embedded) => embedded.keys_beside(key).await,
            Route::Redis(router) => {
                let mut scan = KeyScan::under_tag(router.redis(), key, "string");
                let mut keys = Vec::new();
                while keys.len() <= MAX_KEYS_BESIDE
                    && let Some(page) = scan.next_keys(usize::MAX).await?
                {
                    keys.extend(page);
                }
                keys
            }
        };
        let too_many =
            || StoreError::failed(format_args!("the client has over {MAX_KEYS_BESIDE} keys"));
        Some(keys).filter(|keys| keys.len() <= MAX_KEYS_BESIDE).ok_or_else(too_many)
    }

    fn router(&self) -> &Router {
        let Route::Redis(router) = &self.inner.route else { unreachable!("only Redis has nodes") };
        router
    }

    /// Carries out a plan that one node can carry out.
    async fn run_in_redis(&self, plan: &Arc<Plan>, wait: Wait) -> Result<Outcome, StoreError> {
        match self.falls_back {
            true => self.router().decide(plan, wait).await,
            false => self.router().ask(plan, wait).await.map_err(|unanswered| unanswered.error),
        }
    }

    /// Carries out a plan of several slots in a task of its own, so that a give-back survives the
    /// caller's leaving.
    async fn run_across_slots(&self, plan: &Arc<Plan>, wait: Wait) -> Result<Outcome, StoreError> {
        let (store, plan, (answer, answered)) =
            (self.clone(), Arc::clone(plan), oneshot::channel());
        tokio::spawn(async move {
            if let Err(Ok(charge)) = answer.send(across_slots::apply(&store, &plan, wait).await) {
                store.router().fallback().give_back(&plan, charge);
            }
        });
        answered.await.map_err(StoreError::failed)?
    }
}

/// Calls `run`, and calls it once more with the store's time if that is too far from ours for a
/// quota's period.
async fn retry_with_store_time<Run: Future<Output = Result<Outcome, Unanswered>>>(
    run: impl Fn(Option<Millis>) -> Run,
) -> Result<Outcome, Unanswered> {
    let mut known_time = None;
    loop {
        match run(known_time).await {
            Err(Unanswered { error: StoreError::WrongCalendar { store_time }, .. })
                if known_time.is_none() =>
            {
                known_time = Some(store_time);
            }
            result => return result,
        }
    }
}
