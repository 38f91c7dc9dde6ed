//! Takes the usage of each call, at the cost of copying a few dozen bytes.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{CallUsage, faults::FaultLog, packing};
use crate::per_worker::PerWorker;

/// This is room for a million calls, which is ten seconds of one worker at full speed.
const MAX_BYTES: usize = 64 << 20;

/// The packed entries of the latest calls. Each worker appends to its own.
pub struct UsageBuffer {
    workers: PerWorker<Mutex<Vec<u8>>>,
    faults: Arc<FaultLog>,
}

impl UsageBuffer {
    pub(super) fn new(faults: Arc<FaultLog>) -> Self {
        Self { workers: PerWorker::default(), faults }
    }

    pub fn add(&self, usage: &CallUsage<'_>) {
        let mut bytes = self.workers.own(Mutex::default).lock();
        if bytes.len() < MAX_BYTES {
            packing::append(&mut bytes, usage);
        } else {
            self.faults.note_loss("calls came faster than their usage could be summed");
        }
    }

    /// Takes the entries of each worker, and leaves it room for as many again.
    pub(super) fn take(&self) -> Vec<Vec<u8>> {
        let take = |bytes: &Mutex<Vec<u8>>| {
            let empty = Vec::with_capacity(bytes.lock().len() / 4 * 5);
            std::mem::replace(&mut *bytes.lock(), empty)
        };
        self.workers.all().map(take).collect()
    }
}
