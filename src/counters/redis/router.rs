//! Takes one worker's calls to the right node, and follows a Cluster's redirects.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{RedisCounters, connection::SendMode, node};
use crate::{
    counters::{
        Outcome, Plan,
        fallback::Fallback,
        queue::{Queue, Unanswered, Wait},
    },
    limit::Millis,
    storage::{Clock, Redis, StoreError, redis::Address},
};

/// Nodes that disagree about a slot could pass a call back and forth for good.
const MAX_PROMPT_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// Holds one worker's queues to Redis. Plans enter by [`Router::decide`], in fallback/decide.rs.
pub struct Router {
    pub counters: RedisCounters,
    pub clock: Clock,
    queues: Mutex<HashMap<(Address, SendMode), Queue>>,
}

impl Router {
    pub fn new(counters: RedisCounters, clock: Clock) -> Self {
        Self { counters, clock, queues: Mutex::default() }
    }

    pub fn redis(&self) -> &Redis {
        self.counters.redis()
    }

    pub fn fallback(&self) -> &Fallback {
        self.counters.fallback()
    }

    /// Gives a wait of this length, or of `--redis-timeout` if that is shorter.
    pub fn wait(&self, length: Duration) -> Wait {
        let timeout = self.redis().dialer().timeout;
        Wait::new(length.min(timeout), timeout)
    }

    pub fn longest_wait(&self) -> Wait {
        self.wait(Duration::MAX)
    }

    pub fn spans_slots(&self, plan: &Plan) -> bool {
        let keys = || plan.counters.iter().map(|counter| &counter.key);
        !keys().all_equal()
            && self.redis().topology().is_sharded()
            && !keys().map(|key| key.slot()).all_equal()
    }

    /// Sends the plan to the node that owns its first key, and waits for the outcome. It sends the
    /// plan again only after an answer that proves that it did not run.
    pub async fn run(
        &self,
        plan: &Arc<Plan>,
        store_time: Option<Millis>,
        wait: Wait,
    ) -> Result<Outcome, Unanswered> {
        let mut node = self.owner(plan)?;
        let mut mode = SendMode::Usual;
        let mut retries = 0;
        loop {
            let result = self.queue(&node, mode).run(plan, store_time, Some(wait)).await;
            match result.as_ref().map_err(|unanswered| &unanswered.error) {
                Err(StoreError::Moved { node: owner }) => {
                    self.redis().doubt_topology();
                    (node, mode) = (owner.clone(), SendMode::Usual);
                }
                Err(StoreError::Ask { node: importer }) => {
                    (node, mode) = (importer.clone(), SendMode::Asking)
                }
                Err(StoreError::TryAgain) => (node, mode) = (self.owner(plan)?, SendMode::Alone),
                Err(StoreError::NoScript | StoreError::Closed) => {}
                _ => return result,
            }
            retries += 1;
            if retries > MAX_PROMPT_RETRIES {
                if Instant::now() + RETRY_PAUSE >= wait.deadline {
                    return Err(StoreError::NotSentInTime.into());
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    fn owner(&self, plan: &Plan) -> Result<Address, StoreError> {
        self.redis().owner(&plan.counters.first().expect("a plan has a counter").key)
    }

    fn queue(&self, node: &Address, mode: SendMode) -> Queue {
        let mut queues = self.queues.lock();
        let name = (node.clone(), mode);
        if let Some(queue) = queues.get(&name).filter(|queue| queue.is_open()) {
            return queue.clone();
        }
        queues.retain(|(known, _), _| known == node || self.redis().is_primary(known));
        let queue = node::start(self.counters.clone(), node.clone(), mode, self.clock.clone());
        queues.insert(name, queue.clone());
        queue
    }
}
