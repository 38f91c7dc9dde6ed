//! Keeps a week of each client's refused calls, for `weir refusals` and the console.
//!
//! Each refusal comes in to its worker's `buffer`. Once a second, the buffers go out to the store
//! through `boards`, and to the log through `lines`. Every call is counted, but of a flood only a
//! few are described, and the rest are summed.

mod boards;
mod buffer;
mod lines;

use std::{collections::BTreeMap, fmt::Display, hash::Hash};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::{boards::BoardWriter, buffer::RefusalBuffer, lines::LineWriter};
pub use self::{
    boards::{DAYS_KEPT, RefusalList},
    buffer::RefusalTopic,
};
use super::Update;
use crate::per_worker::PerWorker;

/// Each class of client has room of its own, so that a flood of addresses takes none from tenants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClientClass {
    Tenant,
    /// The client is an address, an unknown key or `anonymous`.
    Stranger,
    /// The client is a network. Its calls are also listed under their own clients.
    Network,
}

/// One refused call, or the sum of an hour's calls that are not listed. As JSON, it is the stored
/// format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusalEntry {
    pub at: Timestamp,
    /// Only a sum has an end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    pub calls: u64,
    /// This names what refused the calls.
    pub limit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(flatten)]
    pub details: RefusalDetails,
}

/// What is kept of a single refused call. It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusalDetails {
    /// A call that no limit has refused, such as a blocked one, has no usage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<RefusalUsage>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub per: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

/// How the counter stood that refused a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusalUsage {
    pub used: u64,
    pub size: u64,
    /// This words both for people, with the cause unless the counter was simply too full.
    pub text: String,
}

/// Takes this replica's refusals from its workers, and hands them on in bounded amounts.
#[derive(Default)]
pub struct RefusalRecorder {
    buffers: PerWorker<Mutex<RefusalBuffer>>,
    boards: Mutex<BoardWriter>,
    lines: Mutex<Option<LineWriter>>,
}

impl RefusalRecorder {
    /// Also writes refusals to the log from now on, in at most so many lines a second.
    pub fn log_at_most(&self, lines: usize) {
        *self.lines.lock() = Some(LineWriter::new(lines));
    }

    /// Counts a refused call. `describe` is called only if the call may be listed.
    pub fn add(
        &self,
        topic: RefusalTopic<'_, impl Hash + Display>,
        describe: impl FnOnce() -> RefusalDetails,
    ) {
        self.buffers.own(Mutex::default).lock().add(topic, Timestamp::now(), describe);
    }

    /// Has the next report include the sums, which otherwise wait for some seconds.
    pub fn hurry(&self) {
        self.boards.lock().hurry();
    }

    /// Empties the buffers into the log, and gives what is due to be written to the store.
    pub(super) fn take_updates(&self) -> Vec<Update> {
        // Each lock is released before its buffer is read, so that no worker waits.
        let buffers = self.buffers.all().map(|buffer| std::mem::take(&mut *buffer.lock()));
        let groups: Vec<_> = buffers.flat_map(RefusalBuffer::into_groups).collect();
        if let Some(lines) = &mut *self.lines.lock() {
            lines.write(&groups);
        }
        self.boards.lock().updates(groups)
    }
}
