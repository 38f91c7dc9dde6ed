//! Takes one worker's calls to the right node, and follows a Cluster's redirects.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Redis, dial::Address, link::Manner, node};
use crate::{
    limit::Millis,
    store::{
        Clock, Outcome, Plan, StoreError,
        queue::{Queue, Unanswered, Wait},
    },
};

/// Nodes that disagree about a slot could pass a call back and forth for good.
const MAX_PROMPT_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(5);

pub struct Router {
    pub redis: Redis,
    pub clock: Clock,
    queues: Mutex<HashMap<(Address, Manner), Queue>>,
}

impl Router {
    pub fn new(redis: Redis, clock: Clock) -> Self {
        Self { redis, clock, queues: Mutex::default() }
    }

    /// Gives a wait of this length, or of `--redis-timeout` if that is shorter.
    pub fn wait(&self, length: Duration) -> Wait {
        let timeout = self.redis.0.dialer.timeout;
        Wait::new(length.min(timeout), timeout)
    }

    pub fn longest_wait(&self) -> Wait {
        self.wait(Duration::MAX)
    }

    pub fn spans_slots(&self, plan: &Plan) -> bool {
        let keys = || plan.counters.iter().map(|counter| &counter.key);
        !keys().all_equal()
            && self.redis.topology().is_sharded()
            && !keys().map(|key| key.slot()).all_equal()
    }

    /// Sends the plan again only after an answer that proves it did not run.
    pub async fn run(
        &self,
        plan: &Arc<Plan>,
        store_time: Option<Millis>,
        wait: Wait,
    ) -> Result<Outcome, Unanswered> {
        let mut node = self.owner(plan)?;
        let mut manner = Manner::Usual;
        let mut retries = 0;
        loop {
            let result = self.queue(&node, manner).run(plan, store_time, Some(wait)).await;
            match result.as_ref().map_err(|unanswered| &unanswered.error) {
                Err(StoreError::Moved { node: owner }) => {
                    self.redis.doubt_topology();
                    (node, manner) = (owner.clone(), Manner::Usual);
                }
                Err(StoreError::Ask { node: importer }) => {
                    (node, manner) = (importer.clone(), Manner::Asking)
                }
                Err(StoreError::TryAgain) => (node, manner) = (self.owner(plan)?, Manner::Alone),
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
        self.redis.owner(&plan.counters.first().expect("a plan has a counter").key)
    }

    fn queue(&self, node: &Address, manner: Manner) -> Queue {
        let mut queues = self.queues.lock();
        let name = (node.clone(), manner);
        if let Some(queue) = queues.get(&name).filter(|queue| queue.is_open()) {
            return queue.clone();
        }
        queues.retain(|(known, _), _| known == node || self.redis.is_primary(known));
        let queue = node::start(self.redis.clone(), node.clone(), manner, self.clock.clone());
        queues.insert(name, queue.clone());
        queue
    }
}
