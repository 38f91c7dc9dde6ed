//! Keeps the outbox in Redis, with all of its keys under one hash tag.
//!
//! `:due` is a sorted set of the messages by when each is due, and `:made` one of their IDs by when
//! each was made. The scores are negative, so that ZREVRANGE gives the earliest first. Each topic
//! has a key that holds the size at which it was notified. Times are by Redis's clock.

use redis::{Value, pipe};

use super::{
    CLAIM_LENGTH, Message, NotifiedTopic, OutboxBacklog, Parcel, TAG, WebhookEvent, pick_news,
    transfer::PAGE,
};
use crate::{
    limit::Millis,
    storage::{
        Key, Redis, StoreError,
        redis::{AuxConnection, KeyScan},
        system_time,
    },
};

/// The members of a sorted set, each with its score.
type Members = Vec<(String, f64)>;

/// One connection to the outbox in Redis.
pub struct RedisOutbox {
    pub redis: Redis,
    connection: AuxConnection,
    due: String,
    made: String,
}

fn score(time: Millis) -> i64 {
    -(time as i64)
}

/// Writes a message as a member of `:due`, with the time at which it was made.
fn member(made: Millis, message: &Message) -> String {
    serde_json::to_string(&(made, message)).expect("text can be JSON")
}

impl RedisOutbox {
    pub fn new(redis: &Redis) -> Self {
        let connection = AuxConnection::new(redis, Key::new([TAG]));
        let [due, made] = [":due", ":made"].map(|name| connection.key(name));
        Self { redis: redis.clone(), connection, due, made }
    }

    pub async fn add(&mut self, events: &[WebhookEvent]) -> Result<usize, StoreError> {
        let Self { redis, connection, due, made } = self;
        let topics: Vec<_> = events.iter().map(|it| connection.hashed_key([&*it.topic])).collect();
        // A round fails only if another replica has added one of the events, so the rounds end.
        loop {
            let mut read = pipe();
            read.cmd("WATCH").arg(&topics).ignore().cmd("MGET").arg(&topics).zcard(&*due);
            let (known, messages) = connection.ask(&read).await?;
            let (news, dropped) = pick_news(events, known, messages);
            if news.is_empty() {
                return connection.go_on(pipe().cmd("UNWATCH")).await.map(|()| dropped);
            }
            let (mut write, now) = (pipe(), redis.time().now());
            write.atomic();
            for WebhookEvent { topic, size, memory, message, .. } in news {
                write.cmd("SET").arg(connection.hashed_key([&**topic])).arg(size);
                write.arg("PX").arg(memory);
                write.zadd(&*due, member(now, message), score(now));
                write.zadd(&*made, &message.id, score(now));
            }
            if connection.go_on::<Option<Vec<Value>>>(&write).await?.is_some() {
                return Ok(dropped);
            }
        }
    }

    pub async fn claim(&mut self, most: usize) -> Result<(Vec<Parcel>, OutboxBacklog), StoreError> {
        let Self { redis, connection, due, made } = self;
        let mut read = pipe();
        read.cmd("WATCH").arg(&*due).ignore().zrevrange_withscores(
            &*due,
            0,
            most.max(1) as isize - 1,
        );
        read.zcard(&*due).zrevrange_withscores(&*made, 0, 0);
        let (first, messages, oldest): (Members, usize, Members) = connection.ask(&read).await?;
        let now = redis.time().now();
        let age = |score: f64| now.saturating_sub(-score as Millis);
        let oldest_age = oldest.first().map_or(0, |&(_, score)| age(score));
        let backlog = OutboxBacklog { messages, oldest_age };

        let (mut claim, mut parcels) = (pipe(), Vec::new());
        claim.atomic();
        for (text, _) in first.iter().take(most).filter(|&&(_, score)| -score as Millis <= now) {
            let (made, message) = serde_json::from_str(text).map_err(StoreError::failed)?;
            claim.zadd(&*due, text, score(now + CLAIM_LENGTH));
            parcels.push(Parcel { message, made, age: now.saturating_sub(made) });
        }
        if parcels.is_empty() {
            connection.go_on::<()>(pipe().cmd("UNWATCH")).await?;
        } else if connection.go_on::<Option<Vec<Value>>>(&claim).await?.is_none() {
            // Another replica has come first.
            parcels.clear();
        }
        Ok((parcels, backlog))
    }

    pub fn scan_topics(&self) -> KeyScan {
        self.connection.scan("string")
    }

    pub async fn merge_topics(&mut self, topics: &[NotifiedTopic]) -> Result<(), StoreError> {
        for topics in topics.chunks(PAGE) {
            let keys: Vec<_> =
                topics.iter().map(|it| self.connection.whole_name(&it.key)).collect();
            let (known,): (Vec<Option<u64>>,) =
                self.connection.ask(pipe().cmd("MGET").arg(&keys)).await?;
            let mut write = pipe();
            for ((topic, key), known) in topics.iter().zip(keys).zip(known) {
                if Some(topic.size) > known {
                    let lifetime = topic.expires.saturating_sub(system_time()).max(1);
                    write.cmd("SET").arg(key).arg(topic.size).arg("PX").arg(lifetime);
                }
            }
            if !write.is_empty() {
                self.connection.ask::<()>(&write).await?;
            }
        }
        Ok(())
    }

    pub async fn waiting(&mut self) -> Result<Vec<Message>, StoreError> {
        let (mut messages, mut cursor) = (Vec::new(), 0);
        loop {
            let mut scan = pipe();
            scan.cmd("ZSCAN").arg(&self.due).arg(cursor).arg("COUNT").arg(PAGE);
            let ((next, members),): ((u64, Members),) = self.connection.ask(&scan).await?;
            for (text, _) in members {
                let (_, message): (Millis, _) =
                    serde_json::from_str(&text).map_err(StoreError::failed)?;
                messages.push(message);
            }
            if next == 0 {
                return Ok(messages);
            }
            cursor = next;
        }
    }

    pub async fn finish(&mut self, tried: &[(Parcel, Option<Millis>)]) -> Result<(), StoreError> {
        let (mut write, now) = (pipe(), self.redis.time().now());
        write.atomic();
        for (Parcel { message, made, .. }, wait) in tried {
            let member = member(*made, message);
            match wait {
                // With XX, a message that another replica has sent meanwhile stays removed.
                Some(wait) => {
                    write.cmd("ZADD").arg(&self.due).arg("XX").arg(score(now + wait)).arg(member)
                }
                None => write.zrem(&self.due, member).zrem(&self.made, &message.id),
            };
        }
        self.connection.ask(&write).await
    }
}
