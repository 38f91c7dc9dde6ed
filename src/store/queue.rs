//! Where calls wait for the script. Those that arrive together share a run, which is most of
//! Weir's speed. None waits for company: a lone call goes at once.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{Outcome, Plan, StoreError, script::Job};
use crate::limit::Millis;

/// For each worker and node. A tenth of a second's work at full speed.
const MAX_WAITING: usize = 16_384;
const MAX_TAKEN: usize = 256;

#[derive(Clone)]
pub struct Queue(mpsc::Sender<Job>);

pub struct Backlog(mpsc::Receiver<Job>);

pub fn queue() -> (Queue, Backlog) {
    let (sender, receiver) = mpsc::channel(MAX_WAITING);
    (Queue(sender), Backlog(receiver))
}

impl Queue {
    pub async fn run(
        &self,
        plan: &Arc<Plan>,
        store_time: Option<Millis>,
    ) -> Result<Outcome, StoreError> {
        let (reply, outcome) = oneshot::channel();
        let job = Job { plan: Arc::clone(plan), store_time, reply };
        let stopped = || StoreError::failed("the store has stopped");
        self.0
            .try_send(job)
            .map_err(|_| if self.is_open() { StoreError::Overloaded } else { stopped() })?;
        outcome.await.unwrap_or_else(|_| Err(stopped()))
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }
}

impl Backlog {
    /// Waits for work, and takes the jobs whose callers still wait. None once all queues are gone.
    pub async fn take(&mut self) -> Option<Vec<Job>> {
        let mut jobs = Vec::new();
        while jobs.is_empty() {
            if self.0.recv_many(&mut jobs, MAX_TAKEN).await == 0 {
                return None;
            }
            jobs.retain(|job| !job.reply.is_closed());
        }
        Some(jobs)
    }
}
