//! Keeps the indexes in memory the same as the store, and puts back what the store has lost.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use compact_str::CompactString;
use itertools::Itertools;
use jiff::Timestamp;

use super::{
    AuditEntry, Author, DirectoryRecord, IndexEntry, TenantIndex, TenantIndexes,
    record::REMOVAL_MILLIS,
    snapshot::SnapshotLine,
    stamps::{Fields, Stamps},
    store::{Commit, DirectoryStore, RecordWrite, StoreUpdates, StoredAuditEntry},
};
use crate::storage::{StoreError, system_time};

/// A commit this large keeps Redis busy for a few milliseconds.
pub const RECORDS_PER_COMMIT: usize = 1_000;

/// The one writer of the indexes. It follows the store, and commits this replica's changes to it.
pub struct Mirror {
    pub store: DirectoryStore,
    indexes: Arc<TenantIndexes>,
    /// This counts the scans, each of which reads all records of the store.
    scans: u32,
    needs_scan: bool,
    /// These domains and subjects have records in memory that the last scan did not find.
    lost: Vec<(Box<str>, CompactString)>,
    latest_version: u64,
}

/// Gives a record's name and value in the store. The value is a JSON list of version and record.
pub(super) fn encode(
    domain: &str,
    subject: &str,
    version: u64,
    record: &DirectoryRecord,
) -> RecordWrite {
    let value = serde_json::to_vec(&(version, record.stored())).expect("a record can be JSON");
    (format!("{domain}\n{subject}"), value)
}

impl Mirror {
    pub fn new(store: DirectoryStore, indexes: Arc<TenantIndexes>) -> Self {
        indexes.is_loading.store(true, Relaxed);
        Self { store, indexes, scans: 0, needs_scan: true, lost: Vec::new(), latest_version: 0 }
    }

    /// Gives the index of a domain, whose name is in lower case, and makes it if there is none.
    pub fn index(&self, domain: &str) -> Arc<TenantIndex> {
        self.indexes.of_or_new(domain)
    }

    /// Reads and restores records until the indexes and the store agree.
    pub async fn catch_up(&mut self) -> Result<(), StoreError> {
        loop {
            if self.needs_scan {
                self.scan().await?;
            }
            match self.store.poll().await? {
                StoreUpdates::Unknown => self.needs_scan = true,
                StoreUpdates::Writes(writes) => self.apply(writes),
                StoreUpdates::Nothing => {
                    self.indexes.is_loading.store(false, Relaxed);
                    if self.lost.is_empty() {
                        return Ok(());
                    }
                    self.put_back().await?;
                }
            }
        }
    }

    /// Reads all records, and notes those that the store has lost.
    async fn scan(&mut self) -> Result<(), StoreError> {
        self.scans += 1;
        let mut cursor = Some(0);
        while let Some(page) = cursor {
            let records;
            (records, cursor) = self.store.scan(page).await?;
            self.apply(records);
        }
        self.lost.clear();
        for (domain, index) in self.indexes.all().into_iter().filter(|_| !self.indexes.is_loading())
        {
            let lost = index.entries(|entry| entry.stored_since.load(Relaxed) != self.scans);
            self.lost.extend(lost.iter().map(|entry| (domain.clone(), entry.subject.clone())));
        }
        if !self.lost.is_empty() {
            tracing::warn!(
                records = self.lost.len(),
                "the store has lost part of the directory; putting it back"
            );
        }
        self.needs_scan = false;
        Ok(())
    }

    /// Writes one commit of the lost records that no other replica has put back meanwhile.
    async fn put_back(&mut self) -> Result<(), StoreError> {
        let rest = self.lost.len().saturating_sub(RECORDS_PER_COMMIT);
        let writes = self.lost[rest..].iter().filter_map(|(domain, subject)| {
            let entry = self.index(domain).get(subject)?;
            let is_lost = entry.stored_since.load(Relaxed) != self.scans;
            is_lost.then(|| encode(domain, subject, entry.version, &entry.record))
        });
        let author =
            Author { who: "weir", action: "restore", reason: "the store had lost records" };
        let domains = self.lost.iter().filter(|_| rest == 0).map(|(domain, _)| domain).dedup();
        let audit =
            domains.map(|domain| AuditEntry::new(&author, "").to_stored(domain)).collect_vec();
        let writes = writes.collect_vec();
        if writes.is_empty() || !matches!(self.commit(writes, &audit).await?, Commit::Outdated) {
            self.lost.truncate(rest);
            self.lost.shrink_to(2 * rest);
        }
        Ok(())
    }

    /// Fills the indexes from a snapshot. The next scan shows which of its records the store has.
    pub fn start_from(
        &mut self,
        rows: impl Iterator<Item = io::Result<SnapshotLine>>,
    ) -> io::Result<()> {
        for row in rows {
            let (domain, subject, version, record) = row.inspect_err(|_| self.indexes.clear())?;
            self.merge(&self.index(&domain), &subject, version, record);
        }
        self.needs_scan = true;
        self.indexes.is_loading.store(false, Relaxed);
        Ok(())
    }

    /// Brings the indexes up to date with what has been written to the store.
    fn apply(&mut self, writes: Vec<RecordWrite>) {
        for (name, value) in writes {
            let (domain, subject) = name.split_once('\n').unwrap_or_default();
            let index = self.index(domain);
            if value.is_empty() {
                index.put(subject, None);
                continue;
            }
            let Ok((version, record)) = serde_json::from_slice::<(u64, DirectoryRecord)>(&value)
            else {
                tracing::error!(
                    domain,
                    subject,
                    "a record of the directory is unreadable, and is left out"
                );
                continue;
            };
            self.merge(&index, subject, version, record);
        }
    }

    /// Puts a record in the index, unless that has a newer version of it.
    fn merge(
        &mut self,
        index: &TenantIndex,
        subject: &str,
        version: u64,
        mut record: DirectoryRecord,
    ) {
        self.latest_version = self.latest_version.max(version);
        match index.get(subject) {
            Some(known) if known.version > version => {}
            Some(known) if (known.version, &known.record) == (version, &record) => {
                known.stored_since.store(self.scans, Relaxed);
            }
            _ => {
                record.keys.shrink_to_fit();
                let entry = IndexEntry::new(subject, version, record);
                entry.stored_since.store(self.scans, Relaxed);
                index.put(subject, Some(Arc::new(entry)));
            }
        }
    }

    /// Gives a version above all that are known, whatever this replica's clock says.
    pub fn new_version(&self) -> u64 {
        system_time().max(self.latest_version + 1)
    }

    /// Encodes a change of a record. Where there are other regions, it stamps what has changed.
    pub fn next_version(
        &self,
        domain: &str,
        subject: &str,
        record: &DirectoryRecord,
    ) -> RecordWrite {
        let (version, mut record) = (self.new_version(), record.clone());
        record.stamps = Stamps::default();
        if self.store.redis().is_some_and(|redis| redis.regions().is_some())
            && let Some(old) = self.index(domain).get(subject)
        {
            let mut fields = Fields::of(&old, Timestamp::now());
            fields.change_to(&record, version);
            record.stamps = fields.stamps(version);
        }
        encode(domain, subject, version, &record)
    }

    /// Writes to the store and, if that took the writes, to the indexes.
    pub async fn commit(
        &mut self,
        writes: Vec<RecordWrite>,
        audit: &[StoredAuditEntry],
    ) -> Result<Commit, StoreError> {
        let commit = self.store.commit(&writes, audit).await?;
        if !matches!(commit, Commit::Outdated) {
            self.apply(writes);
        }
        Ok(commit)
    }

    /// Drops up to one commit's worth of ended exceptions and old removals, and says if it found
    /// any.
    pub async fn tidy(&mut self) -> Result<bool, StoreError> {
        let now = Timestamp::now();
        let mut writes = Vec::new();
        for (domain, index) in self.indexes.all() {
            writes.extend(index.exceptions_and_removals().iter().filter_map(|entry| {
                let left = entry.record.as_of(now);
                let is_old_removal =
                    entry.record.is_empty() && entry.version + REMOVAL_MILLIS < system_time();
                (is_old_removal || left != entry.record).then(|| {
                    let (name, value) = self.next_version(&domain, &entry.subject, &left);
                    (name, if is_old_removal { Vec::new() } else { value })
                })
            }));
        }
        writes.truncate(RECORDS_PER_COMMIT);
        if writes.is_empty() {
            return Ok(false);
        }
        self.commit(writes, &[]).await.map(|_| true)
    }
}

#[cfg(test)]
mod tests;
