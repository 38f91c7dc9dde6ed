use std::{fmt::Display, sync::Arc};

use crate::limit::Millis;

/// Why a store gave no outcome. After `TimedOut` or `Failed` the script may have run, so the call
/// is never sent again. After the others it changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store did not answer in time")]
    TimedOut,
    #[error("{0}")]
    Failed(Arc<str>),
    #[error("too many calls are waiting for the store")]
    Overloaded,
    #[error("the embedded store is full")]
    Full,
    #[error("the store's clock keeps leaving the quota's period")]
    WrongCalendar { store_time: Millis },
    #[error("the Cluster slot has moved to {node}")]
    Moved { node: Arc<str> },
    #[error("the Cluster slot is moving to {node}")]
    Ask { node: Arc<str> },
    #[error("the Cluster slot is moving")]
    TryAgain,
    #[error("Redis keeps losing the script")]
    NoScript,
}

impl StoreError {
    pub(super) fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string().into())
    }

    /// The values of [`Self::kind`].
    pub const KINDS: [&str; 4] = ["timeout", "overloaded", "full", "failed"];

    /// A metric label.
    pub fn kind(&self) -> &'static str {
        let [timeout, overloaded, full, failed] = Self::KINDS;
        match self {
            Self::TimedOut => timeout,
            Self::Overloaded => overloaded,
            Self::Full => full,
            _ => failed,
        }
    }
}
