//! Keeps the outbox in a SQLite file in the data folder.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

use super::{
    Message, NotifiedTopic, OutboxBacklog, Parcel, WebhookEvent, key_of, pick_news, transfer::PAGE,
};
use crate::{
    limit::Millis,
    storage::{
        Key, StoreError,
        sqlite::{Database, Durability},
        system_time,
    },
};

const SCHEMA: &str = "
    CREATE TABLE messages (
        id TEXT PRIMARY KEY, body TEXT NOT NULL, made INTEGER NOT NULL, due INTEGER NOT NULL
    );
    CREATE INDEX messages_by_due ON messages (due);
    CREATE INDEX messages_by_age ON messages (made);
    CREATE TABLE topics (topic TEXT PRIMARY KEY, size INTEGER NOT NULL, expires INTEGER NOT NULL);
    CREATE INDEX topics_by_expiry ON topics (expires)";

/// The outbox's file, which only this process reads and writes.
#[derive(Clone)]
pub struct SqliteOutbox(Database);

fn backlog(file: &Connection, now: i64) -> rusqlite::Result<OutboxBacklog> {
    let query = "SELECT (SELECT count(*) FROM messages), (SELECT min(made) FROM messages)";
    file.query_one(query, [], |row| {
        let oldest = row.get::<_, Option<i64>>(1)?.unwrap_or(now);
        let messages = row.get::<_, i64>(0)? as usize;
        Ok(OutboxBacklog { messages, oldest_age: (now - oldest).max(0) as Millis })
    })
}

impl SqliteOutbox {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        Database::open(folder, "webhooks.db", SCHEMA, Durability::Disk).map(Self)
    }

    pub async fn add(&self, events: Vec<WebhookEvent>) -> Result<usize, StoreError> {
        let write = move |file: &Connection| {
            let now = system_time() as i64;
            file.execute("DELETE FROM topics WHERE expires < ?", [now])?;
            let mut read = file.prepare_cached("SELECT size FROM topics WHERE topic = ?")?;
            let known = events.iter().map(|event| {
                read.query_one([key_of(&event.topic).as_str()], |row| {
                    Ok(row.get::<_, i64>(0)? as u64)
                })
                .optional()
            });
            let known = known.collect::<Result<_, _>>()?;
            let (news, dropped) = pick_news(&events, known, backlog(file, now)?.messages);
            for WebhookEvent { topic, size, memory, message: Message { id, body }, .. } in news {
                let key = key_of(topic);
                let row = (key.as_str(), *size as i64, now + *memory as i64);
                file.execute("REPLACE INTO topics VALUES (?, ?, ?)", row)?;
                file.execute("REPLACE INTO messages VALUES (?1, ?2, ?3, ?3)", (id, body, now))?;
            }
            Ok(dropped)
        };
        self.0.run(write).await
    }

    /// Nothing is written, since no other replica could take the messages.
    pub async fn claim(&self, most: usize) -> Result<(Vec<Parcel>, OutboxBacklog), StoreError> {
        let read = move |file: &Connection| {
            let now = system_time();
            let mut query = file.prepare_cached(
                "SELECT id, body, made FROM messages WHERE due <= ? ORDER BY due LIMIT ?",
            )?;
            let parcels = query.query_map([now as i64, most as i64], |row| {
                let message = Message { id: row.get(0)?, body: row.get(1)? };
                let made = row.get::<_, i64>(2)? as Millis;
                Ok(Parcel { message, made, age: now.saturating_sub(made) })
            });
            Ok((parcels?.collect::<Result<_, _>>()?, backlog(file, now as i64)?))
        };
        self.0.run(read).await
    }

    /// Reads a page of topics, in the order of their keys.
    pub async fn topics_after(&self, last: Option<Key>) -> Result<Vec<NotifiedTopic>, StoreError> {
        let read = move |file: &Connection| {
            let mut query = file.prepare_cached(
                "SELECT topic, size, expires FROM topics WHERE topic > ? ORDER BY topic LIMIT ?",
            )?;
            let page = (last.as_ref().map_or("", Key::as_str), PAGE as i64);
            let topics = query.query_map(page, |row| {
                let key = Key::from_bytes(row.get_ref(0)?.as_bytes()?);
                let key = key.ok_or(rusqlite::types::FromSqlError::InvalidType)?;
                let (size, expires): (i64, i64) = (row.get(1)?, row.get(2)?);
                Ok(NotifiedTopic { key, size: size as u64, expires: expires as Millis })
            });
            topics?.collect()
        };
        self.0.run(read).await
    }

    pub async fn merge_topics(&self, topics: Vec<NotifiedTopic>) -> Result<(), StoreError> {
        let write = move |file: &Connection| {
            let mut add = file.prepare_cached(
                "INSERT INTO topics VALUES (?1, ?2, ?3) \
                 ON CONFLICT DO UPDATE SET size = ?2, expires = ?3 WHERE size < ?2",
            )?;
            for NotifiedTopic { key, size, expires } in topics {
                add.execute((key.as_str(), size as i64, expires as i64))?;
            }
            Ok(())
        };
        self.0.run(write).await
    }

    pub async fn waiting(&self) -> Result<Vec<Message>, StoreError> {
        let read = |file: &Connection| {
            let mut query = file.prepare_cached("SELECT id, body FROM messages ORDER BY made")?;
            query.query_map([], |row| Ok(Message { id: row.get(0)?, body: row.get(1)? }))?.collect()
        };
        self.0.run(read).await
    }

    pub async fn finish(&self, tried: Vec<(Parcel, Option<Millis>)>) -> Result<(), StoreError> {
        let write = move |file: &Connection| {
            for (Parcel { message: Message { id, .. }, .. }, wait) in tried {
                match wait.map(|wait| (system_time() + wait) as i64) {
                    Some(due) => {
                        file.execute("UPDATE messages SET due = ? WHERE id = ?", (due, id))
                    }
                    None => file.execute("DELETE FROM messages WHERE id = ?", [id]),
                }?;
            }
            Ok(())
        };
        self.0.run(write).await
    }
}
