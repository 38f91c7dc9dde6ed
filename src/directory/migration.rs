//! Merges the records and the audit log of another directory into this one, for `weir migrate` and
//! `weir restore`. To do so twice changes nothing.

use std::sync::Arc;

use foldhash::HashSet;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ChangeError, Directory, IndexEntry, MAX_RECORDS, RECORDS_PER_COMMIT, TenantIndexes,
    credits::owner_of,
    directory_is_full,
    mirror::{Mirror, encode},
    store::{Commit, MAX_AUDIT_ENTRIES, RecordWrite, StoredAuditEntry},
};
use crate::storage::StoreError;

const MAX_NAMED_SUBJECTS: usize = 10;
const AUDIT_ENTRIES_PER_READ: u32 = 1_000;
const AUDIT_ENTRIES_PER_COMMIT: usize = 200;
/// Older entries are put in their place among at most this many of the log's newest.
const MAX_REORDERED_ENTRIES: u32 = 1_000;

/// One version of a record, as a backup has it.
#[derive(Serialize, Deserialize)]
pub struct RecordCopy {
    domain: String,
    subject: String,
    version: u64,
    /// This is the record as it is stored.
    json: String,
}

impl RecordCopy {
    pub fn of(domain: &str, entry: &IndexEntry) -> Self {
        Self {
            domain: domain.into(),
            subject: entry.subject.to_string(),
            version: entry.version,
            json: serde_json::to_string(&entry.record.stored()).expect("a record can be JSON"),
        }
    }

    fn to_entry(&self) -> Result<Arc<IndexEntry>, StoreError> {
        let record = serde_json::from_str(&self.json).map_err(unreadable)?;
        Ok(Arc::new(IndexEntry::new(&self.subject, self.version, record)))
    }
}

fn unreadable(cause: serde_json::Error) -> StoreError {
    StoreError::failed(format_args!("a record to be copied is unreadable: {cause}"))
}

/// What a merge has done with the records that it was given.
#[derive(Default, Serialize, Deserialize)]
pub struct MergedRecords {
    pub changed_records: usize,
    /// So many were left out, because the directory has a newer version that differs.
    pub newer_records: usize,
    /// These are the subjects of the first few of those.
    pub newer_subjects: Vec<String>,
}

impl MergedRecords {
    pub fn add(&mut self, other: Self) {
        self.changed_records += other.changed_records;
        self.newer_records += other.newer_records;
        self.newer_subjects.extend(other.newer_subjects);
        self.newer_subjects.truncate(MAX_NAMED_SUBJECTS);
    }
}

/// Gives the writes that merge these entries into a domain, and what those would do. Where the
/// directory has a record too, the newer one stays. Credits are joined by their IDs.
fn plan_merge(
    mirror: &Mirror,
    domain: &str,
    entries: &[Arc<IndexEntry>],
) -> (Vec<RecordWrite>, MergedRecords) {
    let (index, now) = (mirror.index(domain), Timestamp::now());
    let (mut writes, mut newer_subjects) = (Vec::new(), Vec::new());
    for IndexEntry { subject, version, record, .. } in entries.iter().map(|entry| &**entry) {
        match index.get(subject) {
            Some(own) if own.record.has_credits() => {
                let both = own.record.with_credits_of(record);
                if both != own.record {
                    writes.push(mirror.next_version(domain, subject, &both));
                }
            }
            Some(own) if own.version >= *version => {
                if own.record.as_of(now) != record.as_of(now) {
                    newer_subjects.push(owner_of(subject).to_owned());
                }
            }
            _ => writes.push(encode(domain, subject, *version, record)),
        }
    }
    let (changed_records, newer_records) = (writes.len(), newer_subjects.len());
    (writes, MergedRecords { changed_records, newer_records, newer_subjects })
}

/// An entry of the audit log, with the time by which it is put in order.
struct DatedEntry {
    at: Timestamp,
    stored: StoredAuditEntry,
}

impl DatedEntry {
    fn parse(domain: &str, text: String) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Fields {
            at: Timestamp,
            subject: String,
        }
        let Fields { at, subject } = serde_json::from_str(&text).map_err(unreadable)?;
        Ok(Self { at, stored: StoredAuditEntry { domain: domain.into(), subject, text } })
    }
}

impl Directory {
    /// Copies these records, and returns how many it wrote. Credits are left out, since without
    /// their counters all that has been spent of them could be spent again.
    pub async fn copy_records(&self, source: &TenantIndexes) -> Result<usize, ChangeError> {
        let mut copied = 0;
        for (domain, index) in source.all() {
            let wanted = index.entries(|it| !it.record.is_empty() && !it.record.has_credits());
            copied += self.merge_entries(&domain, &wanted, plan_merge).await?.changed_records;
        }
        Ok(copied)
    }

    /// Merges the records of a backup.
    pub async fn merge_copies(&self, copies: &[RecordCopy]) -> Result<MergedRecords, ChangeError> {
        let mut merged = MergedRecords::default();
        for copies in copies.chunk_by(|one, other| one.domain == other.domain) {
            let entries: Vec<_> = copies.iter().map(RecordCopy::to_entry).try_collect()?;
            merged.add(self.merge_entries(&copies[0].domain, &entries, plan_merge).await?);
        }
        Ok(merged)
    }

    /// Commits the writes that `plan` gives for these entries.
    pub(super) async fn merge_entries(
        &self,
        domain: &str,
        entries: &[Arc<IndexEntry>],
        plan: impl Fn(&Mirror, &str, &[Arc<IndexEntry>]) -> (Vec<RecordWrite>, MergedRecords),
    ) -> Result<MergedRecords, ChangeError> {
        let mut merged = MergedRecords::default();
        for entries in entries.chunks(RECORDS_PER_COMMIT) {
            let mut mirror = self.mirror.lock().await;
            merged.add(loop {
                mirror.catch_up().await?;
                let index = mirror.index(domain);
                let is_new = |entry: &Arc<IndexEntry>| index.get(&entry.subject).is_none();
                if index.size() >= MAX_RECORDS && entries.iter().any(is_new) {
                    return Err(directory_is_full());
                }
                let (writes, merged) = plan(&mirror, domain, entries);
                if writes.is_empty() {
                    break merged;
                }
                match mirror.commit(writes, &[]).await? {
                    Commit::Done => break merged,
                    Commit::Unreplicated => return Err(ChangeError::Unreplicated),
                    Commit::Outdated => {}
                }
            });
        }
        Ok(merged)
    }

    /// Merges the other directory's audit log into this one's.
    pub async fn copy_audit_log(&self, other: &Self) -> Result<(), StoreError> {
        for (domain, _) in other.indexes.all() {
            self.merge_audit_log(&domain, other.whole_audit_log(&domain).await?).await?;
        }
        Ok(())
    }

    /// Reads all of a domain's audit log, oldest first, with each entry as JSON.
    pub async fn whole_audit_log(&self, domain: &str) -> Result<Vec<String>, StoreError> {
        let mut texts = Vec::new();
        loop {
            let page = self.audit(domain, None, texts.len() as u32, AUDIT_ENTRIES_PER_READ).await?;
            if page.is_empty() {
                // An entry that is added meanwhile pushes one that has been read onto the next page.
                return Ok(texts.into_iter().rev().unique().collect());
            }
            texts.extend(page);
        }
    }

    /// Adds those of these entries that the log lacks. They come oldest first.
    pub async fn merge_audit_log(
        &self,
        domain: &str,
        texts: Vec<String>,
    ) -> Result<(), StoreError> {
        let log = self.whole_audit_log(domain).await?;
        // A full log has dropped what is older than its oldest entry, and would do so again.
        let oldest = log.first().filter(|_| log.len() >= MAX_AUDIT_ENTRIES).cloned();
        let oldest = oldest.map(|text| DatedEntry::parse(domain, text)).transpose()?;
        let known: HashSet<String> = log.into_iter().collect();
        let missing = texts.into_iter().filter(|text| !known.contains(text));
        let mut missing: Vec<_> = missing.map(|it| DatedEntry::parse(domain, it)).try_collect()?;
        missing.retain(|entry| oldest.as_ref().is_none_or(|oldest| entry.at > oldest.at));
        for entries in missing.chunks(AUDIT_ENTRIES_PER_COMMIT) {
            while let Commit::Outdated = self.insert_audit_entries(domain, entries).await? {}
        }
        Ok(())
    }

    /// A log grows only at its end. So the entries that are newer than these are taken off, and
    /// added again with them.
    async fn insert_audit_entries(
        &self,
        domain: &str,
        entries: &[DatedEntry],
    ) -> Result<Commit, StoreError> {
        let store = &mut self.mirror.lock().await.store;
        let mut newer = Vec::new();
        for text in store.read_audit(domain, None, 0, MAX_REORDERED_ENTRIES).await? {
            match DatedEntry::parse(domain, text)? {
                entry if entry.at >= entries[0].at => newer.push(entry),
                _ => break,
            }
        }
        let all = entries.iter().merge_by(newer.iter().rev(), |one, other| one.at <= other.at);
        let all = all.unique_by(|it| &it.stored.text).map(|it| it.stored.clone()).collect_vec();
        let newest = newer.into_iter().map(|entry| entry.stored).collect_vec();
        store.replace_audit(domain, &newest, &all).await
    }
}
