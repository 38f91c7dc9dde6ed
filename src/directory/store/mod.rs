//! Where the directory's records and its audit log are kept. It does not look inside either.

mod redis;
mod sqlite;

use std::path::{Path, PathBuf};

use self::{redis::RedisStore, sqlite::SqliteStore};
use crate::storage::{Redis, StoreError};

/// For each domain. Older notes are dropped.
const MAX_NOTES: usize = 100_000;
const RECORDS_PER_PAGE: usize = 2_000;

/// A record's name and value. An empty value deletes it.
pub type Write = (String, Vec<u8>);

/// An entry of the audit log.
#[derive(Clone)]
pub struct AuditRecord {
    pub domain: String,
    pub subject: String,
    pub text: String,
}

/// What has happened since this replica last looked.
pub enum Changes {
    Nothing,
    /// There may be more.
    Writes(Vec<Write>),
    /// Only a scan can tell, and the store may have lost records.
    Unknown,
}

pub enum Commit {
    Done,
    /// Nothing was written, because there is news.
    Outdated,
    /// Written, but only the primary is known to have it.
    Unreplicated,
}

pub enum DirectoryStore {
    Embedded(SqliteStore),
    Redis(Box<RedisStore>),
}

impl DirectoryStore {
    /// So many of a subject's latest notes can be read by that subject, in any store.
    pub const INDEXED_NOTES: usize = 100;

    pub fn in_folder(folder: &Path) -> anyhow::Result<Self> {
        SqliteStore::open(folder).map(Self::Embedded)
    }

    /// The file that `in_folder` keeps it in.
    pub fn file_in(folder: &Path) -> PathBuf {
        folder.join(sqlite::FILE)
    }

    pub fn in_redis(redis: &Redis) -> Self {
        Self::Redis(Box::new(RedisStore::new(redis)))
    }

    pub async fn news(&mut self) -> Result<Changes, StoreError> {
        match self {
            // It has no other writer.
            Self::Embedded(_) => Ok(Changes::Nothing),
            Self::Redis(store) => store.news().await,
        }
    }

    /// A page of all records, and the cursor of the next. What is written after the page at
    /// cursor 0 has been asked for will be news.
    pub async fn scan(&mut self, cursor: u64) -> Result<(Vec<Write>, Option<u64>), StoreError> {
        match self {
            Self::Embedded(store) => store.scan(cursor).await,
            Self::Redis(store) => store.scan(cursor).await,
        }
    }

    /// All of them or none.
    pub async fn commit(
        &mut self,
        writes: &[Write],
        notes: &[AuditRecord],
    ) -> Result<Commit, StoreError> {
        match self {
            Self::Embedded(store) => store.commit(writes.to_vec(), notes.to_vec()).await,
            Self::Redis(store) => store.commit(writes, notes).await,
        }
    }

    /// Whether all commits so far would survive a failover, where there can be one.
    pub async fn is_replicated(&mut self) -> Result<bool, StoreError> {
        match self {
            Self::Embedded(_) => Ok(true),
            Self::Redis(store) => store.is_replicated().await,
        }
    }

    /// Newest first.
    pub async fn notes(
        &mut self,
        domain: &str,
        subject: Option<&str>,
        (skip, count): (u32, u32),
    ) -> Result<Vec<String>, StoreError> {
        match self {
            _ if count == 0 => Ok(Vec::new()),
            Self::Embedded(store) => store.notes(domain, subject, skip, count).await,
            Self::Redis(store) => store.notes(domain, subject, skip, count).await,
        }
    }
}
