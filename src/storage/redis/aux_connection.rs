//! A connection for work beside decisions, which must not hold them up.

use std::time::Duration;

use redis::{FromRedisValue, Pipeline, aio::MultiplexedConnection};

use super::{Redis, dial::Address, failure};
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
        [&self.redis.0.key_prefix, self.tag.beside(parts).as_str()].concat()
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
