//! Stores one partition of the history in `usage.db`, which only this process uses.
//! [`PartitionStore`](super::PartitionStore) says what each method does.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use super::Partition;
use crate::{
    storage::{
        StoreError,
        sqlite::{Database, Durability},
    },
    usage::outbox::NumberedBatch,
};

const SCHEMA: &str = "
    CREATE TABLE log (id INTEGER PRIMARY KEY, part INTEGER NOT NULL, batch BLOB NOT NULL);
    CREATE TABLE receipts (part INTEGER PRIMARY KEY, writer TEXT NOT NULL, number INTEGER NOT NULL);
    CREATE TABLE records (part INTEGER, name TEXT, bytes BLOB NOT NULL, PRIMARY KEY (part, name))";

pub struct SqlitePartition {
    database: Database,
    part: i64,
}

impl SqlitePartition {
    pub fn open_all(folder: &Path) -> anyhow::Result<impl Iterator<Item = Self> + use<>> {
        let database = Database::open(folder, "usage.db", SCHEMA, Durability::System)?;
        Ok(Partition::all()
            .map(move |it| Self { database: database.clone(), part: it.place() as i64 }))
    }

    pub async fn receipt(&self, writer: &str) -> Result<u64, StoreError> {
        let (part, writer) = (self.part, writer.to_owned());
        self.database.run(move |file| receipt(file, part, &writer)).await
    }

    pub async fn append(
        &self,
        writer: &str,
        batches: Vec<NumberedBatch>,
    ) -> Result<(), StoreError> {
        let (part, writer) = (self.part, writer.to_owned());
        let append = move |file: &Connection| {
            let receipt = receipt(file, part, &writer)?;
            for batch in batches.iter().filter(|batch| batch.number > receipt) {
                file.execute("INSERT INTO log (part, batch) VALUES (?, ?)", (part, &*batch.bytes))?;
                let number = batch.number as i64;
                file.execute("REPLACE INTO receipts VALUES (?, ?, ?)", (part, &writer, number))?;
            }
            Ok(())
        };
        self.database.run(append).await
    }

    pub async fn batches(&self, skip: usize, count: usize) -> Result<Vec<Vec<u8>>, StoreError> {
        let page = (self.part, count as i64, skip as i64);
        let read = move |file: &Connection| {
            file.prepare_cached(
                "SELECT batch FROM log WHERE part = ? ORDER BY id LIMIT ? OFFSET ?",
            )?
            .query_map(page, |row| row.get(0))?
            .collect()
        };
        self.database.run(read).await
    }

    pub async fn read(&self, names: Vec<String>) -> Result<Vec<Vec<u8>>, StoreError> {
        let part = self.part;
        let read = move |file: &Connection| {
            let mut query =
                file.prepare_cached("SELECT bytes FROM records WHERE part = ? AND name = ?")?;
            let records = names.iter().map(|name| query.query_one((part, name), |row| row.get(0)));
            records.map(|record| Ok(record.optional()?.unwrap_or_default())).collect()
        };
        self.database.run(read).await
    }

    pub async fn commit(
        &self,
        records: Vec<(String, Vec<u8>)>,
        folded_batches: usize,
    ) -> Result<(), StoreError> {
        let part = self.part;
        let commit = move |file: &Connection| {
            file.execute(
                "DELETE FROM log WHERE id IN (SELECT id FROM log WHERE part = ? ORDER BY id LIMIT ?)",
                (part, folded_batches as i64),
            )?;
            for (name, bytes) in records {
                file.execute("DELETE FROM records WHERE part = ? AND name = ?", (part, &name))?;
                if !bytes.is_empty() {
                    file.execute("INSERT INTO records VALUES (?, ?, ?)", (part, name, bytes))?;
                }
            }
            Ok(())
        };
        self.database.run(commit).await
    }
}

fn receipt(file: &Connection, part: i64, writer: &str) -> rusqlite::Result<u64> {
    let query = "SELECT number FROM receipts WHERE part = ? AND writer = ?";
    let number = file.query_one(query, (part, writer), |row| row.get::<_, i64>(0)).optional()?;
    Ok(number.unwrap_or(0) as u64)
}
