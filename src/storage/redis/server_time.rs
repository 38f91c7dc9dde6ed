//! Follows the clock of Redis, so that a replica can tell Redis's time while Redis is away.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use crate::limit::Millis;

/// Redis's clock. The time is kept as what it was at `origin`, so that this machine's date has no
/// part in it.
pub struct ServerTime {
    origin: Instant,
    time_at_origin: AtomicU64,
}

impl ServerTime {
    /// Starts from a guess, until Redis has told its time.
    pub fn new(guess: Millis) -> Self {
        Self { origin: Instant::now(), time_at_origin: guess.into() }
    }

    pub fn now(&self) -> Millis {
        self.time_at_origin.load(Relaxed).wrapping_add(self.origin.elapsed().as_millis() as Millis)
    }

    /// Corrects the clock by a time that Redis has told at some point in the last `round_trip`.
    pub fn correct(&self, told: Millis, round_trip: Duration) {
        let now = self.now();
        let right = now.clamp(told, told + round_trip.as_millis() as Millis + 1);
        if right != now {
            let elapsed = self.origin.elapsed().as_millis() as Millis;
            self.time_at_origin.store(right.wrapping_sub(elapsed), Relaxed);
        }
    }
}
