//! Moves the directory from one store to another, as from the data folder to Redis.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use super::{
    ChangeError, Directory, RECORDS_PER_COMMIT, TenantIndex, TenantIndexes,
    replica::encode,
    store::{AuditRecord, Commit},
};

/// The one field of an audit entry that the store needs.
#[derive(Deserialize)]
struct OfSubject {
    subject: String,
}

impl Directory {
    /// Copies these records, and returns how many it wrote. Where the directory has a record too,
    /// the newer one stays.
    pub async fn copy_records(&self, source: &TenantIndexes) -> Result<usize, ChangeError> {
        let indexes = source.by_domain.iter().map(|it| (it.key().clone(), Arc::clone(&it)));
        let mut copied = 0;
        for (domain, index) in indexes.collect_vec() {
            copied += self.copy_domain(&domain, &index).await?;
        }
        Ok(copied)
    }

    /// Adds the other directory's audit log to this one's.
    pub async fn copy_audit_log(&self, other: &Self) -> Result<(), ChangeError> {
        for domain in other.indexes.by_domain.iter().map(|it| it.key().clone()).collect_vec() {
            let mut source = other.replica.lock().await;
            let texts = source.store.notes(&domain, None, (0, u32::MAX)).await?;
            let notes = texts.into_iter().rev().filter_map(|text| {
                let OfSubject { subject } = serde_json::from_str(&text).ok()?;
                Some(AuditRecord { domain: domain.to_string(), subject, text })
            });
            for notes in notes.collect_vec().chunks(RECORDS_PER_COMMIT) {
                self.replica.lock().await.commit(Vec::new(), notes).await?;
            }
        }
        Ok(())
    }

    async fn copy_domain(&self, domain: &str, index: &TenantIndex) -> Result<usize, ChangeError> {
        let (mut replica, mut copied) = (self.replica.lock().await, 0);
        for entries in index.entries(|entry| !entry.record.is_empty()).chunks(RECORDS_PER_COMMIT) {
            copied += loop {
                replica.catch_up().await?;
                let ours = replica.index(domain);
                let newer = entries.iter().filter(|entry| {
                    ours.get(&entry.subject).is_none_or(|known| known.version < entry.version)
                });
                let writes = newer.map(|it| encode(domain, &it.subject, it.version, &it.record));
                let writes = writes.collect_vec();
                let count = writes.len();
                if count == 0 {
                    break 0;
                }
                match replica.commit(writes, &[]).await? {
                    Commit::Done => break count,
                    Commit::Unreplicated => return Err(ChangeError::Unreplicated),
                    Commit::Outdated => {}
                }
            };
        }
        Ok(copied)
    }
}
