//! Reads an outbox for a backup, and merges that into another, so that a move to another store
//! neither repeats a webhook nor loses one.

use serde::{Deserialize, Serialize};

use super::{Message, Outbox, WebhookEvent, sqlite::SqliteOutbox};
use crate::{
    limit::Millis,
    storage::{Key, StoreError, redis::KeyScan, system_time},
};

/// So many topics or messages keep Redis from deciding calls for about a millisecond.
pub(super) const PAGE: usize = 200;
/// A message that is restored again within this time is not sent again.
const RESTORE_MEMORY: Millis = 30 * 86_400_000;
/// This size marks the topic of a restored message. Such a topic stays out of backups, where it
/// would keep the next store from taking the message.
const RESTORED: u64 = i64::MAX as u64;

/// Says that a topic has had its webhook at this size of its limit.
#[derive(Serialize, Deserialize)]
pub struct NotifiedTopic {
    pub(super) key: Key,
    pub(super) size: u64,
    pub(super) expires: Millis,
}

/// Goes through all topics of an outbox, a page at a time.
pub enum TopicScan {
    Embedded { outbox: SqliteOutbox, last: Option<Key> },
    Redis(KeyScan),
}

impl TopicScan {
    pub async fn next_page(&mut self) -> Result<Option<Vec<NotifiedTopic>>, StoreError> {
        let mut page = match self {
            Self::Embedded { outbox, last } => {
                let topics = outbox.topics_after(*last).await?;
                *last = topics.last().map(|topic| topic.key);
                last.map(|_| topics)
            }
            Self::Redis(scan) => {
                let page = scan.next_expiring::<Option<u64>>(PAGE, |read, name| read.get(name));
                let topic = |(key, size, expires): (_, Option<_>, _)| {
                    Some(NotifiedTopic { key, size: size?, expires })
                };
                page.await?.map(|page| page.into_iter().filter_map(topic).collect())
            }
        };
        page.iter_mut().for_each(|topics| topics.retain(|topic| topic.size != RESTORED));
        Ok(page)
    }
}

impl Outbox {
    pub fn scan_topics(&self) -> TopicScan {
        match self {
            Self::Embedded(outbox) => TopicScan::Embedded { outbox: outbox.clone(), last: None },
            Self::Redis(outbox) => TopicScan::Redis(outbox.scan_topics()),
        }
    }

    /// Lists the messages that have yet to be sent.
    pub async fn waiting(&mut self) -> Result<Vec<Message>, StoreError> {
        match self {
            Self::Embedded(outbox) => outbox.waiting().await,
            Self::Redis(outbox) => outbox.waiting().await,
        }
    }

    /// Raises each topic to the size of its copy, and adds the messages. It is safe to repeat.
    pub async fn merge(
        &mut self,
        mut topics: Vec<NotifiedTopic>,
        messages: Vec<Message>,
    ) -> Result<(), StoreError> {
        topics.retain(|topic| topic.expires > system_time());
        match self {
            _ if topics.is_empty() => {}
            Self::Embedded(outbox) => outbox.merge_topics(topics).await?,
            Self::Redis(outbox) => outbox.merge_topics(&topics).await?,
        }
        for messages in messages.chunks(PAGE) {
            if self.add(messages.iter().map(restored).collect()).await? > 0 {
                return Err(StoreError::failed("too many webhooks are waiting to be sent"));
            }
        }
        Ok(())
    }
}

/// Gives a restored message a topic of its own, so that the outbox takes it only once.
fn restored(message: &Message) -> WebhookEvent {
    WebhookEvent {
        topic: format!("restored {}", message.id),
        size: RESTORED,
        memory: RESTORE_MEMORY,
        is_stranger: false,
        message: message.clone(),
    }
}
