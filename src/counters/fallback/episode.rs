//! Tells the log and the metrics when calls are decided without Redis.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use crate::{limit::Millis, storage::StoreError};

/// An episode ends when no call has been decided without Redis for this long.
const QUIET: Millis = 3_000;
/// An episode that has gone on this long is more than a hiccup.
pub const LASTING: Millis = 1_000;
/// For this long after an episode, another replica may still have usage to write back.
const AFTERMATH: Millis = 60_000;

/// A stretch of time in which calls are decided without Redis. Its times are milliseconds since
/// `origin`, plus one, and 0 stands for none.
pub struct Episode {
    origin: Instant,
    began: AtomicU64,
    last_call: AtomicU64,
    last_trouble: AtomicU64,
    /// How long the last call that gave up on a slow Redis had waited, in microseconds.
    last_wait: AtomicU64,
}

impl Episode {
    pub fn new() -> Self {
        let [began, last_call, last_trouble, last_wait] = Default::default();
        Self { origin: Instant::now(), began, last_call, last_trouble, last_wait }
    }

    fn now(&self) -> Millis {
        self.origin.elapsed().as_millis() as Millis + 1
    }

    /// Notes that Redis has failed a call that could wait this long.
    pub fn note_failure(&self, error: &StoreError, wait: Duration, replicas: u32) {
        error.count();
        self.note_call();
        if matches!(error, StoreError::TimedOut) {
            self.last_wait.store(wait.as_micros() as u64, Relaxed);
        }
        if self.began.compare_exchange(0, self.now(), Relaxed, Relaxed).is_ok() {
            tracing::warn!(replicas, "deciding without Redis: {error}");
        }
    }

    /// Notes that a call is decided without Redis.
    pub fn note_call(&self) {
        let now = self.now();
        // Workers write this at most once a millisecond, and otherwise only read it.
        if self.last_call.load(Relaxed) < now {
            self.last_call.store(now, Relaxed);
            self.last_trouble.store(now, Relaxed);
        }
    }

    /// Notes that another replica may be deciding without Redis.
    pub fn note_absent_replica(&self) {
        self.last_trouble.store(self.now(), Relaxed);
    }

    /// Says whether some replica may hold charges that Redis has not heard of.
    pub fn is_recent(&self) -> bool {
        let last = self.last_trouble.load(Relaxed);
        last > 0 && self.now() < last + AFTERMATH
    }

    /// Says whether an episode has gone on for a while, or will go on because even Redis's quickest
    /// answer, `round_trip`, takes longer than calls wait.
    pub fn is_lasting(&self, round_trip: Duration) -> bool {
        let (began, wait) = (self.began.load(Relaxed), self.last_wait.load(Relaxed));
        let is_too_far = wait > 0 && round_trip > Duration::from_micros(wait);
        let last_call = self.last_call.load(Relaxed);
        let goes_on = last_call >= began + LASTING && self.now() < last_call + LASTING;
        began > 0 && (goes_on || is_too_far)
    }

    /// Says whether no call has been decided without Redis for a while.
    pub fn is_quiet(&self) -> bool {
        self.now() > self.last_call.load(Relaxed) + QUIET
    }

    /// Ends the episode, if there is one.
    pub fn end(&self) {
        let (began, last_call) = (self.began.load(Relaxed), self.last_call.load(Relaxed));
        if began > 0 {
            self.began.store(0, Relaxed);
            self.last_wait.store(0, Relaxed);
            let seconds = last_call.saturating_sub(began) / 1000;
            tracing::warn!(seconds, "Redis decides all calls again");
        }
    }
}
