//! A connection for work beside decisions, which must not hold them up.

use std::time::Duration;

use redis::{FromRedisValue, Pipeline, aio::MultiplexedConnection};

use super::{KeyScan, Redis, dial::Address, failure};
use crate::storage::{Key, StoreError};

/// This is long enough for a page of a large directory, or for a wait for a replica.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to whichever node has the keys of one hash tag.
pub struct AuxConnection {
    redis: Redis,
    tag: Key,
    open: Option<(Address, MultiplexedConnection)>,
}

impl AuxConnection {
    pub fn new(redis: &Redis, tag: Key) -> Self {
        Self { redis: redis.clone(), tag, open: None }
    }

    /// Returns the whole name of a key under the tag.
    pub fn key(&self, ending: &str) -> String {
        [&self.redis.0.key_prefix, self.tag.as_str(), ending].concat()
    }

    /// Does what [`Self::key`] does, for parts that hold users' text.
    pub fn hashed_key<'a>(&self, parts: impl IntoIterator<Item = &'a str>) -> String {
        self.whole_name(&self.tag.beside(parts))
    }

    /// Returns a key's name with the user's prefix.
    pub fn whole_name(&self, key: &Key) -> String {
        [&self.redis.0.key_prefix, key.as_str()].concat()
    }

    /// Begins a search for the keys of one Redis type that [`Self::hashed_key`] has named.
    pub fn scan(&self, redis_type: &'static str) -> KeyScan {
        KeyScan::under_tag(&self.redis, self.tag, redis_type)
    }

    /// Sends commands on the connection that the last ones used, as a transaction needs. Fails if
    /// that has closed.
    pub async fn go_on<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T, StoreError> {
        let open = self.open.take().ok_or_else(|| StoreError::failed("Redis is not connected"))?;
        let (node, mut connection) = open;
        let answer = commands.query_async(&mut connection).await.map_err(|cause| {
            self.redis.doubt_topology();
            failure(&node, &cause)
        })?;
        self.open = Some((node, connection));
        Ok(answer)
    }

    pub async fn ask<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T, StoreError> {
        let node = self.redis.owner(&self.tag)?;
        if self.open.as_ref().is_none_or(|(known, _)| *known != node) {
            let dialed = self.redis.0.dialer.dial(&node).await;
            let mut connection = dialed.map_err(|cause| failure(&node, &cause))?;
            connection.set_response_timeout(TIMEOUT);
            self.open = Some((node, connection));
        }
        self.go_on(commands).await
    }
}
