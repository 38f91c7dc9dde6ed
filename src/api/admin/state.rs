//! Holds the parts of the service that the admin API works with.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::tokens::Tokens;
use crate::{
    activity::history::History,
    backup::StoreParts,
    compat::ActivePolicy,
    counters::Backend,
    decision::Limiter,
    directory::Directory,
    storage::{Redis, StoreError},
    usage::UsageHistory,
};

/// The state that all handlers of the admin API share.
pub struct Admin {
    pub limiter: Limiter,
    pub active: Arc<ArcSwap<ActivePolicy>>,
    pub backend: Backend,
    pub directory: Arc<Directory>,
    pub history: Arc<History>,
    pub usage: Arc<UsageHistory>,
    pub store_parts: StoreParts,
    pub tokens: Arc<Tokens>,
}

impl Admin {
    /// Fails at once where the store is known to be away, so that nobody waits for its timeout.
    pub(super) fn check_store(&self) -> Result<(), StoreError> {
        let away = || StoreError::Unavailable("Weir cannot reach its store".into());
        self.backend.is_reachable().then_some(()).ok_or_else(away)
    }

    /// Names the regions whose usage, activity and audit log cannot be read now.
    pub(super) fn missing_regions(&self) -> Vec<&str> {
        self.backend.redis().map(Redis::missing_regions).unwrap_or_default()
    }

    /// Gives the history, after adding to it what this replica has decided in the last second.
    pub(super) async fn current_history(&self) -> Result<&History, StoreError> {
        self.check_store()?;
        // What cannot be written now, as to a Redis that is full, is written later.
        let _ = self.history.report(&self.limiter.metrics.activity).await;
        Ok(&self.history)
    }
}
