//! Queues the calls that wait for the script. Those that arrive together share a run, which is
//! most of Weir's speed. None waits for company: a lone call goes at once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use super::{Outcome, Plan, script::Job};
use crate::{limit::Millis, storage::StoreError};

/// This many calls may wait in one worker's queue for one node. That is a tenth of a second's work
/// at full speed.
const MAX_WAITING: usize = 16_384;
const MAX_TAKEN: usize = 128;
/// A healthy Redis is now and then silent for this long, so less is never held against it.
const MIN_SILENCE: Duration = Duration::from_millis(8);
/// Silence is measured in steps of a millisecond, and so shows about this much late.
const SILENCE_LAG: Duration = Duration::from_millis(2);

/// How long a call waits for Redis.
#[derive(Clone, Copy)]
pub struct Wait {
    pub length: Duration,
    pub deadline: Instant,
    /// Past the deadline, the call gives up on Redis if that has owed a reply for this long.
    /// Otherwise the delay is Weir's own, and no reason to decide without Redis.
    max_silence: Duration,
    /// By then the call gives up whatever the cause.
    last_moment: Instant,
}

impl Wait {
    /// Makes a wait of `length`, which a delay of Weir's own can stretch by `longest`.
    pub fn new(length: Duration, longest: Duration) -> Self {
        let max_silence = length.saturating_sub(SILENCE_LAG).max(MIN_SILENCE);
        let deadline = Instant::now() + length;
        Self { length, deadline, max_silence, last_moment: deadline + longest }
    }

    /// Gives what is left of the wait, for a further step of the same call.
    pub fn rest(self) -> Self {
        let length = self.deadline.saturating_duration_since(Instant::now());
        Self::new(length, self.last_moment - self.deadline)
    }
}

/// The reply to a plan that has been sent, and that its caller no longer waits for.
pub struct LateReply(oneshot::Receiver<Result<Outcome, StoreError>>);

impl LateReply {
    pub async fn received(self) -> Result<Outcome, StoreError> {
        self.0.await.unwrap_or_else(|_| Err(stopped()))
    }
}

/// Why a plan got no outcome in time.
pub struct Unanswered {
    pub error: StoreError,
    pub late_reply: Option<LateReply>,
}

impl From<StoreError> for Unanswered {
    fn from(error: StoreError) -> Self {
        Self { error, late_reply: None }
    }
}

fn stopped() -> StoreError {
    StoreError::failed("the store has stopped")
}

/// The end of a queue that calls are put into.
#[derive(Clone)]
pub struct Queue(mpsc::Sender<Job>, Arc<Progress>);

/// The end of a queue that the store takes calls from.
pub struct Backlog(mpsc::Receiver<Job>, pub Arc<Progress>);

/// Tells a caller whose time is up what is holding its job. Both ends are on one thread.
#[derive(Default)]
pub struct Progress {
    /// Jobs are numbered by tickets. These are the tickets of the last job that was queued, and of
    /// the last that was sent.
    issued: AtomicU64,
    sent: AtomicU64,
    replies: AtomicU64,
    silent_micros: AtomicU64,
}

impl Progress {
    /// Notes that Redis is known to have owed a reply for this long.
    pub fn note_silence(&self, length: Duration) {
        self.silent_micros.fetch_max(length.as_micros() as u64, Relaxed);
    }

    pub fn note_reply(&self) {
        self.silent_micros.store(0, Relaxed);
        self.replies.fetch_add(1, Relaxed);
    }

    fn is_silent(&self, wait: Wait) -> bool {
        Duration::from_micros(self.silent_micros.load(Relaxed)) >= wait.max_silence
    }
}

pub fn queue() -> (Queue, Backlog) {
    let ((sender, receiver), progress) = (mpsc::channel(MAX_WAITING), Arc::default());
    (Queue(sender, Arc::clone(&progress)), Backlog(receiver, progress))
}

impl Queue {
    /// Queues a plan and waits for its outcome. With no `wait`, this returns only when the store
    /// has answered or failed.
    pub async fn run(
        &self,
        plan: &Arc<Plan>,
        store_time: Option<Millis>,
        wait: Option<Wait>,
    ) -> Result<Outcome, Unanswered> {
        let Self(jobs, progress) = self;
        if wait.is_some_and(|wait| progress.is_silent(wait)) {
            return Err(StoreError::NotSentInTime.into());
        }
        let (reply, mut outcome) = oneshot::channel();
        let ticket = progress.issued.fetch_add(1, Relaxed) + 1;
        jobs.try_send(Job { plan: Arc::clone(plan), store_time, ticket, reply })
            .map_err(|_| if self.is_open() { StoreError::Overloaded } else { stopped() })?;
        let Some(wait) = wait else { return Ok(LateReply(outcome).received().await?) };

        let (replies_before, mut next_check) = (progress.replies.load(Relaxed), wait.deadline);
        loop {
            if let Ok(result) = timeout_at(next_check, &mut outcome).await {
                return Ok(result.unwrap_or_else(|_| Err(stopped()))?);
            }
            let is_sent = ticket <= progress.sent.load(Relaxed);
            match (progress.is_silent(wait) || next_check >= wait.last_moment, is_sent) {
                (true, true) => {
                    let late_reply = Some(LateReply(outcome));
                    return Err(Unanswered { error: StoreError::TimedOut, late_reply });
                }
                (true, false) => return Err(StoreError::NotSentInTime.into()),
                (false, false) if progress.replies.load(Relaxed) > replies_before => {
                    return Err(StoreError::Overloaded.into());
                }
                (false, _) => next_check = Instant::now() + Duration::from_millis(1),
            }
        }
    }

    pub fn is_open(&self) -> bool {
        !self.0.is_closed()
    }
}

impl Backlog {
    /// Waits for work. Returns None once all queues are gone.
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
