//! Keeps the books the same as the ledger, and puts back what the ledger has lost.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use itertools::Itertools;
use jiff::Timestamp;

use super::{
    Author, Change, Entry, Record, TenantIndex, TenantIndexes,
    snapshot::Row,
    store::{AuditRecord, Changes, Commit, DirectoryStore, Write},
};
use crate::storage::{StoreError, system_time};

/// A commit this large keeps Redis busy for a few milliseconds.
pub const RECORDS_PER_COMMIT: usize = 1_000;
/// Until then, a removal must be able to win over an older copy of its record.
pub const REMOVAL_MILLIS: u64 = 30 * 86_400_000;

pub struct Replica {
    pub store: DirectoryStore,
    indexes: Arc<TenantIndexes>,
    scans: u32,
    needs_scan: bool,
    /// What the last scan did not find.
    lost: Vec<(Box<str>, Arc<str>)>,
    latest_version: u64,
}

/// The value is a list of the version and the record.
pub(super) fn encode(domain: &str, subject: &str, version: u64, record: &Record) -> Write {
    let value = serde_json::to_vec(&(version, record)).expect("a record can be JSON");
    (format!("{domain}\n{subject}"), value)
}

impl Replica {
    pub fn new(store: DirectoryStore, indexes: Arc<TenantIndexes>) -> Self {
        indexes.is_loading.store(true, Relaxed);
        Self { store, indexes, scans: 0, needs_scan: true, lost: Vec::new(), latest_version: 0 }
    }

    pub fn index(&self, domain: &str) -> Arc<TenantIndex> {
        self.indexes
            .of(domain)
            .unwrap_or_else(|| self.indexes.by_domain.entry(domain.into()).or_default().clone())
    }

    /// Afterwards the books and the ledger agree, as of a moment ago.
    pub async fn catch_up(&mut self) -> Result<(), StoreError> {
        loop {
            if self.needs_scan {
                self.scan().await?;
            }
            match self.store.news().await? {
                Changes::Unknown => self.needs_scan = true,
                Changes::Writes(writes) => self.apply(writes),
                Changes::Nothing => {
                    self.indexes.is_loading.store(false, Relaxed);
                    if self.lost.is_empty() {
                        return Ok(());
                    }
                    self.put_back().await?;
                }
            }
        }
    }

    async fn scan(&mut self) -> Result<(), StoreError> {
        self.scans += 1;
        let mut cursor = Some(0);
        while let Some(page) = cursor {
            let records;
            (records, cursor) = self.store.scan(page).await?;
            self.apply(records);
        }
        self.lost.clear();
        for index in self.indexes.by_domain.iter().filter(|_| !self.indexes.is_loading()) {
            let lost = index.entries(|entry| entry.stored_since.load(Relaxed) != self.scans);
            self.lost
                .extend(lost.iter().map(|entry| (index.key().clone(), Arc::clone(&entry.subject))));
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

    /// One commit's worth of what no other replica has put back meanwhile.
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
        let notes = domains.map(|domain| Change::new(&author, "").note(domain)).collect_vec();
        let writes = writes.collect_vec();
        if writes.is_empty() || !matches!(self.commit(writes, &notes).await?, Commit::Outdated) {
            self.lost.truncate(rest);
            self.lost.shrink_to(2 * rest);
        }
        Ok(())
    }

    /// The next scan shows what the store has of them.
    pub fn start_from(&mut self, rows: impl Iterator<Item = io::Result<Row>>) -> io::Result<()> {
        for row in rows {
            let (domain, subject, version, record) =
                row.inspect_err(|_| self.indexes.by_domain.clear())?;
            self.take(&self.index(&domain), &subject, version, record);
        }
        self.needs_scan = true;
        self.indexes.is_loading.store(false, Relaxed);
        Ok(())
    }

    fn apply(&mut self, writes: Vec<Write>) {
        for (name, value) in writes {
            let (domain, subject) = name.split_once('\n').unwrap_or_default();
            let index = self.index(domain);
            if value.is_empty() {
                index.put(subject, None);
                continue;
            }
            let Ok((version, record)) = serde_json::from_slice::<(u64, Record)>(&value) else {
                tracing::error!(
                    domain,
                    subject,
                    "a record of the directory is unreadable, and is left out"
                );
                continue;
            };
            self.take(&index, subject, version, record);
        }
    }

    /// The newest version of a record wins.
    fn take(&mut self, index: &TenantIndex, subject: &str, version: u64, mut record: Record) {
        self.latest_version = self.latest_version.max(version);
        match index.get(subject) {
            Some(known) if known.version > version => {}
            Some(known) if (known.version, &known.record) == (version, &record) => {
                known.stored_since.store(self.scans, Relaxed);
            }
            _ => {
                record.keys.shrink_to_fit();
                let stored_since = self.scans.into();
                let entry = Entry { stored_since, ..Entry::new(subject, version, record) };
                index.put(subject, Some(Arc::new(entry)));
            }
        }
    }

    /// A version above all that are known, whatever this replica's clock says.
    pub fn next_version(&self, domain: &str, subject: &str, record: &Record) -> Write {
        encode(domain, subject, system_time().max(self.latest_version + 1), record)
    }

    pub async fn commit(
        &mut self,
        writes: Vec<Write>,
        notes: &[AuditRecord],
    ) -> Result<Commit, StoreError> {
        let commit = self.store.commit(&writes, notes).await?;
        if !matches!(commit, Commit::Outdated) {
            self.apply(writes);
        }
        Ok(commit)
    }

    /// Drops some of the exceptions that have ended and of the old removals. True if it found any.
    pub async fn tidy(&mut self) -> Result<bool, StoreError> {
        let (now, mut writes) = (Timestamp::now(), Vec::new());
        for index in &self.indexes.by_domain {
            writes.extend(index.unusual().iter().filter_map(|entry| {
                let left = entry.record.as_of(now);
                let is_spent =
                    entry.record.is_empty() && entry.version + REMOVAL_MILLIS < system_time();
                (is_spent || left != entry.record).then(|| {
                    let (name, value) = self.next_version(index.key(), &entry.subject, &left);
                    (name, if is_spent { Vec::new() } else { value })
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
