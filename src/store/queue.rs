//! Where calls wait for the script. Those that arrive together share a run, which is most of
//! Weir's speed. None waits for company: a lone call goes at once.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::{Outcome, Plan, StoreError, script::Job};
use crate::limit::Millis;

/// For each worker and node. A tenth of a second's work at full speed.
const MAX_WAITING: usize = 16_384;
const MAX_TAKEN: usize = 256;

#[derive(Clone)]
pub struct Queue(mpsc::Sender<Job>, Arc<Tickets>);

pub struct Backlog(mpsc::Receiver<Job>, Arc<Tickets>);

/// They tell a caller that gives up whether its job has left. Both ends are on one thread.
#[derive(Default)]
struct Tickets {
    issued: AtomicU64,
    sent: AtomicU64,
}

pub fn queue() -> (Queue, Backlog) {
    let ((sender, receiver), tickets) = (mpsc::channel(MAX_WAITING), Arc::default());
    (Queue(sender, Arc::clone(&tickets)), Backlog(receiver, tickets))
}

impl Queue {
    pub async fn run(
        &self,
        plan: &Arc<Plan>,
        store_time: Option<Millis>,
        deadline: Option<Instant>,
    ) -> Result<Outcome, StoreError> {
        let (reply, outcome) = oneshot::channel();
        let ticket = self.1.issued.fetch_add(1, Relaxed) + 1;
        let job = Job { plan: Arc::clone(plan), store_time, ticket, reply };
        let stopped = || StoreError::failed("the store has stopped");
        self.0
            .try_send(job)
            .map_err(|_| if self.is_open() { StoreError::Overloaded } else { stopped() })?;
        let answer = match deadline {
            None => outcome.await,
            Some(deadline) => timeout_at(deadline, outcome).await.map_err(|_| {
                let has_left = ticket <= self.1.sent.load(Relaxed);
                if has_left { StoreError::TimedOut } else { StoreError::Late }
            })?,
        };
        answer.unwrap_or_else(|_| Err(stopped()))
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }
}

impl Backlog {
    /// Waits for work. None once all queues are gone.
    pub async fn take(&mut self) -> Option<Vec<Job>> {
        let mut jobs = Vec::new();
        (self.0.recv_many(&mut jobs, MAX_TAKEN).await > 0).then_some(jobs)
    }

    /// Keeps the jobs whose callers still wait, which from now on may have run.
    pub fn dispatch(&self, jobs: &mut Vec<Job>) {
        jobs.retain(|job| !job.reply.is_closed());
        self.1.sent.fetch_max(jobs.last().map_or(0, |job| job.ticket), Relaxed);
    }
}
