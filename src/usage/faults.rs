//! Notes what is amiss with the history, for the log, the metrics and `weir doctor`.

use std::{collections::BTreeMap, time::Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::store::Partition;
use crate::{limit::Millis, storage::StoreError, telemetry::logs::Throttle};

/// What is amiss with one replica's history.
#[derive(Default, Serialize, Deserialize)]
pub struct HistoryFaults {
    /// Why the store does not take the history at present.
    pub failure: Option<String>,
    /// Why some history was last lost, and how long ago.
    pub loss: Option<(String, Millis)>,
}

/// Work that is done again and again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    Deliver(Partition),
    Fold(Partition),
    Adopt,
}

pub struct FaultLog {
    failures: Mutex<BTreeMap<Chore, StoreError>>,
    last_loss: Mutex<Option<(&'static str, Instant)>>,
    losses: metrics::Counter,
    loss_log: Throttle,
}

impl Default for FaultLog {
    fn default() -> Self {
        let losses = metrics::counter!("weir_history_lost_total");
        losses.increment(0);
        let (failures, last_loss, loss_log) = Default::default();
        Self { failures, last_loss, losses, loss_log }
    }
}

impl FaultLog {
    /// Notes how a chore has ended. The first of a series of failures is logged.
    pub fn note(&self, chore: Chore, result: &Result<(), StoreError>) {
        let mut failures = self.failures.lock();
        let Err(error) = result else {
            failures.remove(&chore);
            return;
        };
        if failures.is_empty() {
            tracing::warn!("the usage history waits until the store takes it: {error}");
        }
        failures.insert(chore, error.clone());
    }

    /// Notes that the history is no longer exact. The `cause` goes on from "since".
    pub fn note_loss(&self, cause: &'static str) {
        self.losses.increment(1);
        *self.last_loss.lock() = Some((cause, Instant::now()));
        if self.loss_log.is_due() {
            tracing::error!("the usage history is not exact, since {cause}");
        }
    }

    pub fn faults(&self) -> HistoryFaults {
        let loss = *self.last_loss.lock();
        HistoryFaults {
            failure: self.failures.lock().values().next().map(StoreError::to_string),
            loss: loss.map(|(cause, at)| (cause.into(), at.elapsed().as_millis() as Millis)),
        }
    }
}
