//! Moves the directory from one store to another, as from the data folder to Redis.

use itertools::Itertools;
use serde::Deserialize;

use super::{
    ChangeError, Directory, RECORDS_PER_COMMIT, TenantIndex, TenantIndexes,
    mirror::encode,
    store::{Commit, StoredAuditEntry},
};

/// The one field of an audit entry that the store needs.
#[derive(Deserialize)]
struct AuditSubject {
    subject: String,
}

impl Directory {
    /// Copies these records, and returns how many it wrote. Where the directory has a record too,
    /// the newer one stays. Credits are left out, since without their counters all that has been
    /// spent of them could be spent again.
    pub async fn copy_records(&self, source: &TenantIndexes) -> Result<usize, ChangeError> {
        let mut copied = 0;
        for (domain, index) in source.all() {
            copied += self.copy_domain(&domain, &index).await?;
        }
        Ok(copied)
    }

    /// Adds the other directory's audit log to this one's.
    pub async fn copy_audit_log(&self, other: &Self) -> Result<(), ChangeError> {
        for (domain, _) in other.indexes.all() {
            let mut source = other.mirror.lock().await;
            let texts = source.store.read_audit(&domain, None, 0, u32::MAX).await?;
            let entries = texts.into_iter().rev().filter_map(|text| {
                let AuditSubject { subject } = serde_json::from_str(&text).ok()?;
                Some(StoredAuditEntry { domain: domain.to_string(), subject, text })
            });
            for batch in entries.collect_vec().chunks(RECORDS_PER_COMMIT) {
                self.mirror.lock().await.commit(Vec::new(), batch).await?;
            }
        }
        Ok(())
    }

    async fn copy_domain(&self, domain: &str, index: &TenantIndex) -> Result<usize, ChangeError> {
        let mut mirror = self.mirror.lock().await;
        let mut copied = 0;
        let wanted = index.entries(|entry| !entry.record.is_empty() && !entry.record.has_credits());
        for entries in wanted.chunks(RECORDS_PER_COMMIT) {
            copied += loop {
                mirror.catch_up().await?;
                let ours = mirror.index(domain);
                let newer = entries.iter().filter(|entry| {
                    ours.get(&entry.subject).is_none_or(|known| known.version < entry.version)
                });
                let writes = newer.map(|it| encode(domain, &it.subject, it.version, &it.record));
                let writes = writes.collect_vec();
                let count = writes.len();
                if count == 0 {
                    break 0;
                }
                match mirror.commit(writes, &[]).await? {
                    Commit::Done => break count,
                    Commit::Unreplicated => return Err(ChangeError::Unreplicated),
                    Commit::Outdated => {}
                }
            };
        }
        Ok(copied)
    }
}
