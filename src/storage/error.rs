use std::{fmt::Display, sync::Arc};

use metrics::{Counter, counter};

use super::redis::Address;
use crate::limit::Millis;

/// Why a store gave no outcome.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store did not answer in time")]
    TimedOut,
    #[error("{0}")]
    Failed(Arc<str>),
    #[error("the store is too slow to take the call in time")]
    NotSentInTime,
    #[error("{0}")]
    Unavailable(Arc<str>),
    #[error("Weir is overloaded")]
    Overloaded,
    #[error("the store's clock keeps leaving the quota's period")]
    WrongCalendar { store_time: Millis },
    #[error("the Cluster slot has moved to {node}")]
    Moved { node: Address },
    #[error("the Cluster slot is moving to {node}")]
    Ask { node: Address },
    #[error("the Cluster slot is moving")]
    TryAgain,
    #[error("Redis keeps closing the connection")]
    Closed,
    #[error("Redis keeps losing the script")]
    NoScript,
}

const KINDS: [&str; 3] = ["timeout", "overloaded", "failed"];

fn errors(kind: &'static str) -> Counter {
    counter!("weir_store_errors_total", "kind" => kind)
}

impl StoreError {
    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string().into())
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string().into())
    }

    /// Says whether the store may have carried out the plan. If so, the plan is never sent again.
    /// Otherwise it has changed nothing.
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Failed(_))
    }

    /// Sets the metric of errors to 0. Prometheus would otherwise miss its first rise.
    pub fn declare_metric() {
        KINDS.into_iter().for_each(|kind| errors(kind).increment(0));
    }

    pub fn count(&self) {
        let [timeout, overloaded, failed] = KINDS;
        let kind = match self {
            Self::TimedOut | Self::NotSentInTime => timeout,
            Self::Overloaded => overloaded,
            _ => failed,
        };
        errors(kind).increment(1);
    }
}
