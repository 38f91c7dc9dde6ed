//! Chooses the clock by which a store decides.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::SystemTime,
};

use tokio::time::Instant;

use crate::limit::Millis;

#[derive(Clone, Debug, Default)]
pub enum Clock {
    /// The store's own clock decides, so that replicas need not agree on the time.
    #[default]
    Store,
    /// The store's clock decides, and this machine's clock is Tokio's, which a simulation can
    /// pause. It showed `time` at the instant `origin`.
    Simulated { origin: Instant, time: Millis },
    /// The time is whatever the clock's owner stores here.
    Manual(Arc<AtomicU64>),
}

impl Clock {
    pub fn manual(now: Arc<AtomicU64>) -> Self {
        Self::Manual(now)
    }

    pub fn manual_time(&self) -> Option<Millis> {
        matches!(self, Self::Manual(_)).then(|| self.local_time())
    }

    /// Returns the time by this machine's clock.
    pub fn local_time(&self) -> Millis {
        match self {
            Self::Store => system_time(),
            Self::Simulated { origin, time } => time + origin.elapsed().as_millis() as Millis,
            Self::Manual(now) => now.load(Ordering::Relaxed),
        }
    }

    /// Returns a time for measuring how long ago something was, which a change of the date does not
    /// move.
    pub fn steady_time(&self) -> Millis {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::Store => ORIGIN.elapsed().as_millis() as Millis,
            _ => self.local_time(),
        }
    }
}

pub fn system_time() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}
