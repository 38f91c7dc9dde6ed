//! A connection for work beside decisions, which must not hold them up.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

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

    pub fn redis(&self) -> &Redis {
        &self.redis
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
        let (node, mut connection) = self.open.take().ok_or(StoreError::Closed)?;
        let answer = send(commands, &mut connection, &node).await;
        match answer {
            Ok(_) => self.open = Some((node, connection)),
            Err(_) => self.redis.doubt_topology(),
        }
        answer
    }

    /// Sends commands, and connects first if the last connection has closed or leads elsewhere.
    pub async fn ask<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T, StoreError> {
        let node = self.redis.owner(&self.tag)?;
        self.open.take_if(|(known, _)| *known != node);
        match self.go_on(commands).await {
            Err(StoreError::Closed) => {}
            answer => return answer,
        }
        let dialed = self.redis.0.dialer.dial(&node).await;
        let mut connection = dialed.map_err(|cause| failure(&node, &cause))?;
        connection.set_response_timeout(TIMEOUT);
        self.open = Some((node, connection));
        self.go_on(commands).await
    }
}

/// The crate fails at once, having sent nothing, if it has seen the connection close.
async fn send<T: FromRedisValue>(
    commands: &Pipeline,
    connection: &mut MultiplexedConnection,
    node: &Address,
) -> Result<T, StoreError> {
    let mut query = pin!(commands.query_async(connection));
    match poll_fn(|it| Poll::Ready(query.as_mut().poll(it))).await {
        Poll::Ready(Err(cause)) if cause.is_io_error() => return Err(StoreError::Closed),
        Poll::Ready(answer) => answer,
        Poll::Pending => query.await,
    }
    .map_err(|cause| failure(node, &cause))
}
