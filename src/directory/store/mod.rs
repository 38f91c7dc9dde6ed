//! Stores the directory's records and its audit log, in SQLite or in Redis.
//!
//! Named values and audit entries come in, in commits. Pages of them go out, as do the writes of
//! other replicas. The store does not look inside either.

mod redis;
mod sqlite;
mod types;

use std::path::{Path, PathBuf};

pub(super) use self::redis::RedisStore;
use self::sqlite::SqliteStore;
pub use self::types::{
    Commit, INDEXED_AUDIT_ENTRIES, MAX_AUDIT_ENTRIES, RecordWrite, StoreUpdates, StoredAuditEntry,
};
use crate::storage::{Redis, StoreError};

/// The store that holds the directory.
pub enum DirectoryStore {
    Embedded(SqliteStore),
    Redis(Box<RedisStore>),
}

impl DirectoryStore {
    pub fn in_folder(folder: &Path) -> anyhow::Result<Self> {
        SqliteStore::open(folder).map(Self::Embedded)
    }

    /// Names the file in which `in_folder` keeps the directory.
    pub fn file_in(folder: &Path) -> PathBuf {
        folder.join(sqlite::FILE)
    }

    pub fn in_redis(redis: &Redis) -> Self {
        Self::Redis(Box::new(RedisStore::new(redis)))
    }

    pub fn redis(&self) -> Option<&Redis> {
        let Self::Redis(store) = self else { return None };
        Some(store.connection.redis())
    }

    /// Reads what other replicas have written since the last poll or scan.
    pub async fn poll(&mut self) -> Result<StoreUpdates, StoreError> {
        match self {
            // The embedded store has no other writer.
            Self::Embedded(_) => Ok(StoreUpdates::Nothing),
            Self::Redis(store) => store.poll().await,
        }
    }

    /// Reads a page of all records, and gives the cursor of the next. Whatever is written after the
    /// page at cursor 0 has been asked for will be found by `poll`.
    pub async fn scan(
        &mut self,
        cursor: u64,
    ) -> Result<(Vec<RecordWrite>, Option<u64>), StoreError> {
        match self {
            Self::Embedded(store) => store.scan(cursor).await,
            Self::Redis(store) => store.scan(cursor).await,
        }
    }

    /// Writes all of the records and audit entries, or none.
    pub async fn commit(
        &mut self,
        writes: &[RecordWrite],
        audit: &[StoredAuditEntry],
    ) -> Result<Commit, StoreError> {
        match self {
            Self::Embedded(store) => store.commit(writes.to_vec(), audit.to_vec()).await,
            Self::Redis(store) => store.commit(writes, audit).await,
        }
    }

    /// Takes the `newest` entries off a domain's audit log, where they come newest first, and adds
    /// the `new` ones. Nothing is written unless those still are the newest.
    pub async fn replace_audit(
        &mut self,
        domain: &str,
        newest: &[StoredAuditEntry],
        new: &[StoredAuditEntry],
    ) -> Result<Commit, StoreError> {
        match self {
            _ if newest.is_empty() => self.commit(&[], new).await,
            Self::Embedded(store) => store.replace_audit(domain, newest.len(), new.to_vec()).await,
            Self::Redis(store) => store.replace_audit(domain, newest, new).await,
        }
    }

    /// Does what [`Directory::log_once`](super::Directory::log_once) describes.
    pub async fn log_once<T>(
        &mut self,
        entry: StoredAuditEntry,
        find_same: &(impl Fn(&str) -> Option<T> + Sync),
    ) -> Result<Option<T>, StoreError> {
        match self {
            // The embedded store has no other writer.
            Self::Embedded(store) => store.commit(Vec::new(), vec![entry]).await.map(|_| None),
            Self::Redis(store) => store.log_once(entry, find_same).await,
        }
    }

    /// Says whether all commits so far would survive a failover, where there can be one.
    pub async fn is_replicated(&mut self) -> Result<bool, StoreError> {
        match self {
            Self::Embedded(_) => Ok(true),
            Self::Redis(store) => store.is_replicated().await,
        }
    }

    /// Reads a page of the audit log, newest first.
    pub async fn read_audit(
        &mut self,
        domain: &str,
        subject: Option<&str>,
        skip: u32,
        count: u32,
    ) -> Result<Vec<String>, StoreError> {
        match self {
            _ if count == 0 => Ok(Vec::new()),
            Self::Embedded(store) => store.read_audit(domain, subject, skip, count).await,
            Self::Redis(store) => store.read_audit(domain, subject, skip, count).await,
        }
    }
}
