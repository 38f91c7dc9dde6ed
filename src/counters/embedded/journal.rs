//! Keeps the counters in the data folder.
//!
//! Each row holds keys as they were when it was written, and a later row wins. Now and then every
//! key is written afresh, a few shards at a time, and the rows from before that are dropped.

use std::{path::Path, time::Duration};

use super::{Embedded, keyspace::SHARDS};
use crate::storage::{
    StoreError,
    sqlite::{Database, Durability},
    system_time,
};

const SCHEMA: &str = "CREATE TABLE journal (id INTEGER PRIMARY KEY, keys BLOB NOT NULL)";
const SAVE_EVERY: Duration = Duration::from_millis(250);
const SHARDS_PER_SAVE: usize = 8;
/// A smaller journal is not worth rewriting.
const MIN_REWRITE_BYTES: usize = 4 << 20;

pub struct Journal {
    database: Database,
    store: Embedded,
    last_row: i64,
    /// These are the bytes written since the last rewrite began, and those written by that rewrite.
    bytes: usize,
    rewritten_bytes: usize,
    rewrite: Option<Rewrite>,
    failing: bool,
    /// A save has failed, and no rewrite has made up for it yet.
    has_lost_changes: bool,
}

struct Rewrite {
    first_row: i64,
    next_shard: usize,
}

impl Journal {
    /// Puts what the folder holds into the store.
    pub async fn open(folder: &Path, store: Embedded) -> anyhow::Result<Self> {
        let database = Database::open(folder, "counters.db", SCHEMA, Durability::System)?;
        let loading = store.clone();
        let load = move |connection: &rusqlite::Connection| {
            let mut query = connection.prepare("SELECT id, keys FROM journal ORDER BY id")?;
            let (mut rows, mut last_row, mut bytes) = (query.query([])?, 0, 0);
            while let Some(row) = rows.next()? {
                let keys = row.get_ref(1)?.as_blob()?;
                (last_row, bytes) = (row.get(0)?, bytes + keys.len());
                let loaded = loading.keyspace().load(keys, system_time());
                loaded.ok_or_else(|| {
                    rusqlite::types::FromSqlError::Other("a row of counters is damaged".into())
                })?;
            }
            Ok((last_row, bytes))
        };
        let (last_row, bytes) = database.run(load).await?;
        store.keyspace().track_changes();
        Ok(Self {
            database,
            store,
            last_row,
            bytes,
            rewritten_bytes: 0,
            rewrite: None,
            failing: false,
            has_lost_changes: false,
        })
    }

    /// Saves the changes as they come, and once more when `stop` ends.
    pub async fn run(mut self, stop: impl Future) {
        let mut stop = std::pin::pin!(stop);
        while tokio::time::timeout(SAVE_EVERY, &mut stop).await.is_err() {
            self.save().await;
        }
        self.save().await;
        while self.has_lost_changes && !self.failing {
            self.save().await;
        }
    }

    async fn save(&mut self) {
        let saved = self.try_save().await;
        metrics::gauge!("weir_counters_saved").set(u8::from(saved.is_ok()));
        if let Err(error) = &saved {
            if !self.failing {
                tracing::error!("counters are not being saved: {error}");
            }
            // What has changed is no longer known.
            self.has_lost_changes = true;
            self.begin_rewrite();
        }
        self.failing = saved.is_err();
    }

    fn begin_rewrite(&mut self) {
        self.rewrite = Some(Rewrite { first_row: self.last_row + 1, next_shard: 0 });
        (self.bytes, self.rewritten_bytes) = (0, 0);
    }

    async fn try_save(&mut self) -> Result<(), StoreError> {
        if self.rewrite.is_none() && self.bytes > MIN_REWRITE_BYTES.max(3 * self.rewritten_bytes) {
            self.begin_rewrite();
        }
        let whole =
            self.rewrite.as_ref().map_or(0..0, |it| it.next_shard..it.next_shard + SHARDS_PER_SAVE);
        let obsolete = self.rewrite.as_ref().filter(|_| whole.end == SHARDS).map(|it| it.first_row);
        let (store, row, shards) = (self.store.clone(), self.last_row + 1, whole.clone());
        let write = move |connection: &rusqlite::Connection| {
            let (mut keys, mut rewritten) = (Vec::new(), 0);
            for shard in 0..SHARDS {
                store.keyspace().save_changes(shard, &mut keys);
                let before = keys.len();
                if shards.contains(&shard) {
                    store.keyspace().save_all(shard, &mut keys);
                }
                rewritten += keys.len() - before;
            }
            if !keys.is_empty() {
                connection.execute("INSERT OR REPLACE INTO journal VALUES (?, ?)", (row, &keys))?;
            }
            if let Some(first_row) = obsolete {
                connection.execute("DELETE FROM journal WHERE id < ?", [first_row])?;
            }
            Ok((keys.len(), rewritten))
        };
        let (bytes, rewritten) = self.database.run(write).await?;
        self.last_row = row;
        (self.bytes, self.rewritten_bytes) = (self.bytes + bytes, self.rewritten_bytes + rewritten);
        if obsolete.is_some() {
            (self.rewrite, self.has_lost_changes) = (None, false);
        } else if let Some(rewrite) = &mut self.rewrite {
            rewrite.next_shard = whole.end;
        }
        Ok(())
    }
}
