//! Keeps the webhooks that wait to be sent, in SQLite or in Redis, and remembers which were made.
//!
//! Events come in from all replicas, and the first of each topic leaves its message. Messages go
//! out to one replica at a time, and come back unless that replica says that they are done with.

mod redis;
mod sqlite;
mod transfer;

use std::path::Path;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::transfer::NotifiedTopic;
use self::{redis::RedisOutbox, sqlite::SqliteOutbox};
use super::receiver::ANSWER_TIMEOUT;
use crate::{
    counters::Backend,
    limit::Millis,
    storage::{Key, Redis, StoreError},
};

/// The outbox holds this many messages. Those about strangers get in only while it is nearly empty.
const MAX_MESSAGES: usize = 100_000;
const MAX_MESSAGES_FOR_STRANGERS: usize = 10_000;
/// A replica has this long to send a message. Then it is taken for dead, and another may try.
const CLAIM_LENGTH: Millis = 2 * ANSWER_TIMEOUT.as_millis() as Millis;

/// In Redis, all keys of the outbox lie under the hash tag of this name.
const TAG: &str = "webhooks";

/// Names a topic in either store.
fn key_of(topic: &str) -> Key {
    Key::new([TAG]).beside([topic])
}

/// A webhook, as each try sends it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub body: String,
}

/// Something to send a webhook for, unless that has been done.
pub struct WebhookEvent {
    /// This names the counter, the threshold and the period.
    pub topic: String,
    /// A topic gets a further webhook only at a larger size of its limit.
    pub size: u64,
    /// The topic is remembered for this long.
    pub memory: Millis,
    pub is_stranger: bool,
    pub message: Message,
}

/// A message that this replica has claimed.
#[derive(Clone)]
pub struct Parcel {
    pub message: Message,
    /// It was put into the outbox at this time, and so long ago.
    pub made: Millis,
    pub age: Millis,
}

/// What waits in the outbox.
pub struct OutboxBacklog {
    pub messages: usize,
    pub oldest_age: Millis,
}

/// The store that holds the outbox.
pub enum Outbox {
    Embedded(SqliteOutbox),
    Redis(Box<RedisOutbox>),
}

impl Outbox {
    pub fn open(backend: &Backend, data: &Path) -> anyhow::Result<Self> {
        Ok(match backend {
            Backend::Embedded(_) => Self::Embedded(SqliteOutbox::open(data)?),
            Backend::Redis(counters) => Self::in_redis(counters.redis()),
        })
    }

    /// Opens the outbox in this region's Redis, or in another's.
    pub fn in_redis(redis: &Redis) -> Self {
        Self::Redis(RedisOutbox::new(redis).into())
    }

    /// Gives the same outbox for another task, with a connection of its own.
    pub fn another(&self) -> Self {
        match self {
            Self::Embedded(outbox) => Self::Embedded(outbox.clone()),
            Self::Redis(outbox) => Self::in_redis(&outbox.redis),
        }
    }

    /// Adds the messages of the events that are news, and says how many there was no room for. It
    /// is safe to repeat.
    pub async fn add(&mut self, events: Vec<WebhookEvent>) -> Result<usize, StoreError> {
        match self {
            _ if events.is_empty() => Ok(0),
            Self::Embedded(outbox) => outbox.add(events).await,
            Self::Redis(outbox) => outbox.add(&events).await,
        }
    }

    /// Takes up to `most` of the messages that are due, and keeps other replicas from them.
    pub async fn claim(&mut self, most: usize) -> Result<(Vec<Parcel>, OutboxBacklog), StoreError> {
        match self {
            Self::Embedded(outbox) => outbox.claim(most).await,
            Self::Redis(outbox) => outbox.claim(most).await,
        }
    }

    /// Makes each message due again after its wait, or with None removes it.
    pub async fn finish(&mut self, tried: &[(Parcel, Option<Millis>)]) -> Result<(), StoreError> {
        match self {
            Self::Embedded(outbox) => outbox.finish(tried.to_vec()).await,
            Self::Redis(outbox) => outbox.finish(tried).await,
        }
    }
}

/// Picks the events to add, and counts those that there is no room for. `known` has the size at
/// which the topic of each was last notified, and `messages` is how many the outbox holds.
fn pick_news(
    events: &[WebhookEvent],
    known: Vec<Option<u64>>,
    messages: usize,
) -> (Vec<&WebhookEvent>, usize) {
    let topics = events.iter().map(|event| &*event.topic);
    let mut known: HashMap<&str, Option<u64>> = topics.zip(known).collect();
    let (mut news, mut dropped) = (Vec::new(), 0);
    for event in events {
        let room = if event.is_stranger { MAX_MESSAGES_FOR_STRANGERS } else { MAX_MESSAGES };
        if Some(event.size) <= known[&*event.topic] {
            continue;
        }
        if messages + news.len() < room {
            known.insert(&event.topic, Some(event.size));
            news.push(event);
        } else {
            dropped += 1;
        }
    }
    (news, dropped)
}
