//! Takes one worker's calls to the right node, and follows a Cluster's redirects.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Redis,
    dial::Address,
    node::{self, Manner},
};
use crate::{
    limit::Millis,
    store::{Clock, Outcome, Plan, StoreError, queue::Queue},
};

/// Nodes that disagree about a slot could pass a call back and forth for good.
const MAX_PROMPT_RETRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(5);
const LAST_MOMENT: Duration = Duration::from_millis(2);

pub struct Router {
    pub redis: Redis,
    clock: Clock,
    queues: Mutex<HashMap<(Address, Manner), Queue>>,
}

impl Router {
    pub fn new(redis: Redis, clock: Clock) -> Self {
        Self { redis, clock, queues: Mutex::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.redis.0.dialer.timeout
    }

    pub fn spans_slots(&self, plan: &Plan) -> bool {
        let keys = || plan.counters.iter().map(|counter| &counter.key);
        !keys().all_equal() && self.redis.is_cluster() && !keys().map(|key| key.slot()).all_equal()
    }

    /// Sends the plan again only after an answer that proves it did not run.
    pub async fn run(
        &self,
        plan: &Arc<Plan>,
        store_time: Option<Millis>,
        deadline: Instant,
    ) -> Result<Outcome, StoreError> {
        let mut node = self.owner(plan)?;
        let mut manner = Manner::Usual;
        let mut retries = 0;
        loop {
            match self.queue(&node, manner).run(plan, store_time, Some(deadline)).await {
                Err(StoreError::Moved { node: owner }) => {
                    self.redis.doubt_topology();
                    (node, manner) = (owner, Manner::Usual);
                }
                Err(StoreError::Ask { node: importer }) => {
                    (node, manner) = (importer, Manner::Asking)
                }
                Err(StoreError::TryAgain) => (node, manner) = (self.owner(plan)?, Manner::Alone),
                Err(StoreError::NoScript) => {}
                result => return result,
            }
            retries += 1;
            let pause = if retries > MAX_PROMPT_RETRIES { RETRY_PAUSE } else { Duration::ZERO };
            // Sent at the last moment, it would leave nobody knowing whether it ran.
            if Instant::now() + pause + LAST_MOMENT >= deadline {
                return Err(StoreError::Late);
            }
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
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
        if let Some(topology) = self.redis.0.topology.load().as_ref() {
            queues.retain(|(known, _), _| known == node || topology.nodes().contains(known));
        }
        let queue = node::start(self.redis.clone(), node.clone(), manner, self.clock.clone());
        queues.insert(name, queue.clone());
        queue
    }
}
