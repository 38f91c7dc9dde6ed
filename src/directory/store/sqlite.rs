//! Stores the directory in a SQLite file in the data folder.

use std::path::Path;

use super::types::{Commit, MAX_AUDIT_ENTRIES, RECORDS_PER_PAGE, RecordWrite, StoredAuditEntry};
use crate::storage::{
    StoreError,
    sqlite::{Database, Durability},
};

pub const FILE: &str = "directory.db";

/// The table `notes` is the audit log, whose entries are numbered within each domain.
const SCHEMA: &str = "
    CREATE TABLE records (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, value BLOB NOT NULL);
    CREATE TABLE notes (
        domain TEXT, number INTEGER, subject TEXT NOT NULL, text TEXT NOT NULL,
        PRIMARY KEY (domain, number)
    );
    CREATE INDEX notes_by_subject ON notes (domain, subject, number)";

/// The directory's file, which only this process writes.
pub struct SqliteStore(Database);

impl SqliteStore {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Database::open(folder, FILE, SCHEMA, Durability::Disk).map(Self)
    }

    pub async fn scan(&self, cursor: u64) -> Result<(Vec<RecordWrite>, Option<u64>), StoreError> {
        let read = move |connection: &rusqlite::Connection| {
            let mut query = connection.prepare_cached(
                "SELECT id, name, value FROM records WHERE id > ? ORDER BY id LIMIT ?",
            )?;
            let mut last = None;
            let rows = query.query_map([cursor as i64, RECORDS_PER_PAGE as i64], |row| {
                last = Some(row.get::<_, i64>(0)? as u64);
                Ok((row.get(1)?, row.get(2)?))
            });
            Ok((rows?.collect::<Result<_, _>>()?, last))
        };
        self.0.run(read).await
    }

    pub async fn commit(
        &self,
        writes: Vec<RecordWrite>,
        audit: Vec<StoredAuditEntry>,
    ) -> Result<Commit, StoreError> {
        let write = move |connection: &rusqlite::Connection| {
            let mut put = connection.prepare_cached(
                "INSERT INTO records (name, value) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
            )?;
            for (name, value) in &writes {
                if value.is_empty() {
                    connection.execute("DELETE FROM records WHERE name = ?", [name])?;
                } else {
                    put.execute((name, value))?;
                }
            }
            add_audit(connection, &audit).map(|()| Commit::Done)
        };
        self.0.run(write).await
    }

    pub async fn replace_audit(
        &self,
        domain: &str,
        count: usize,
        new: Vec<StoredAuditEntry>,
    ) -> Result<Commit, StoreError> {
        let domain = domain.to_owned();
        let write = move |connection: &rusqlite::Connection| {
            connection.execute(
                "DELETE FROM notes WHERE domain = ?1 \
                 AND number > (SELECT max(number) FROM notes WHERE domain = ?1) - ?2",
                (domain, count as i64),
            )?;
            add_audit(connection, &new).map(|()| Commit::Done)
        };
        self.0.run(write).await
    }

    pub async fn read_audit(
        &self,
        domain: &str,
        subject: Option<&str>,
        skip: u32,
        count: u32,
    ) -> Result<Vec<String>, StoreError> {
        let (domain, subject) = (domain.to_owned(), subject.map(str::to_owned));
        let read = move |connection: &rusqlite::Connection| {
            let test = if subject.is_some() { "subject = ?2" } else { "?2 IS NULL" };
            let mut query = connection.prepare_cached(&format!(
                "SELECT text FROM notes WHERE domain = ?1 AND {test} ORDER BY number DESC LIMIT ?3 OFFSET ?4"
            ))?;
            query.query_map((domain, subject, count, skip), |row| row.get(0))?.collect()
        };
        self.0.run(read).await
    }
}

fn add_audit(
    connection: &rusqlite::Connection,
    audit: &[StoredAuditEntry],
) -> rusqlite::Result<()> {
    let mut add = connection.prepare_cached(
        "INSERT INTO notes SELECT ?1, 1 + ifnull(max(number), 0), ?2, ?3 FROM notes \
         WHERE domain = ?1 RETURNING number",
    )?;
    let mut trim =
        connection.prepare_cached("DELETE FROM notes WHERE domain = ? AND number <= ?")?;
    for StoredAuditEntry { domain, subject, text } in audit {
        let number: i64 = add.query_one((domain, subject, text), |row| row.get(0))?;
        trim.execute((domain, number - MAX_AUDIT_ENTRIES as i64))?;
    }
    Ok(())
}
