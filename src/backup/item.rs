//! Defines what a backup holds, and counts it.

use std::io::Read;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BackupFileError, BackupReader};
use crate::{
    activity::BoardCopy,
    counters::StoredCounters,
    directory::RecordCopy,
    usage::{Day, UsageRow},
    webhooks::{Message, NotifiedTopic},
};

/// One thing in a backup. The variants' order and fields are part of the file's format.
#[derive(Serialize, Deserialize)]
pub enum Item {
    /// This is the first item of a backup.
    Start {
        made: Timestamp,
    },
    /// The service could not go on, for this reason.
    Failure(String),
    Counters(StoredCounters),
    Record(RecordCopy),
    /// A domain's entries come oldest first, each as JSON.
    AuditEntry {
        domain: String,
        text: String,
    },
    /// Some of one day's rows of the usage history.
    UsageRows {
        domain: String,
        day: Day,
        rows: Vec<UsageRow>,
    },
    Board(BoardCopy),
    Topic(NotifiedTopic),
    Webhook(Message),
}

/// How much of each kind a backup holds.
#[derive(Default, Serialize)]
pub struct BackupContents {
    pub made: Timestamp,
    pub counter_keys: u64,
    pub records: u64,
    pub audit_entries: u64,
    pub history_rows: u64,
    pub list_rows: u64,
    pub notified_thresholds: u64,
    pub waiting_webhooks: u64,
}

impl BackupContents {
    /// Reads a whole file, and fails unless all of it is sound.
    pub fn of(file: impl Read) -> Result<Self, BackupFileError> {
        let (mut reader, mut contents) = (BackupReader::new(file)?, Self::default());
        while let Some(block) = reader.next_block()? {
            block.items()?.iter().for_each(|item| contents.add(item));
        }
        Ok(contents)
    }

    fn add(&mut self, item: &Item) {
        match item {
            Item::Start { made } => self.made = *made,
            Item::Failure(_) => {}
            Item::Counters(_) => self.counter_keys += 1,
            Item::Record(_) => self.records += 1,
            Item::AuditEntry { .. } => self.audit_entries += 1,
            Item::UsageRows { rows, .. } => self.history_rows += rows.len() as u64,
            Item::Board(board) => self.list_rows += board.scores.len() as u64,
            Item::Topic(_) => self.notified_thresholds += 1,
            Item::Webhook(_) => self.waiting_webhooks += 1,
        }
    }
}
