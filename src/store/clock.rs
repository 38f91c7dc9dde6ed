//! Whose time a store decides by.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Instant, SystemTime},
};

use crate::limit::Millis;

/// By default the store's own, so that replicas need not agree on the time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    /// A clock that shows whatever its owner stores in `now`.
    pub fn manual(now: Arc<AtomicU64>) -> Self {
        Self(Some(now))
    }

    pub(super) fn manual_time(&self) -> Option<Millis> {
        self.0.as_ref().map(|now| now.load(Ordering::Relaxed))
    }

    /// For measuring how long ago something was.
    pub(super) fn steady_time(&self) -> Millis {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.manual_time().unwrap_or_else(|| ORIGIN.elapsed().as_millis() as Millis)
    }
}

pub fn system_time() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}
