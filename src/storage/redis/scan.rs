//! Goes through Weir's keys in Redis a page at a time, so that decisions go on in between.

use redis::{FromRedisValue, Pipeline, pipe};

use super::{AuxConnection, Redis, topology::Layout};
use crate::{
    limit::Millis,
    storage::{Key, StoreError, key::PREFIX},
};

/// Each step looks at so many keys, which takes Redis about a millisecond.
const KEYS_PER_STEP: usize = 1_000;

/// A search for the keys that [`Key`] names. A key that exists all the while comes at least once.
pub struct KeyScan {
    redis: Redis,
    layout: Layout,
    /// These nodes have yet to be searched. The last one is, from `cursor` on.
    nodes: Vec<AuxConnection>,
    /// This is None before the node's first page, and 0 after its last.
    cursor: Option<u64>,
    pattern: String,
}

impl KeyScan {
    /// Searches every primary.
    pub fn of_all(redis: &Redis) -> Result<Self, StoreError> {
        let nodes = redis.topology().layout.nodes();
        let tags: Option<Vec<Key>> = nodes.iter().map(|node| redis.key_on(node)).collect();
        let tags = tags.filter(|tags| !tags.is_empty());
        let tags = tags.ok_or_else(|| StoreError::unavailable("a primary of Redis is away"))?;
        Ok(Self::new(redis, &tags, PREFIX))
    }

    /// Searches the keys under one hash tag. That still takes a look at every key of their node.
    pub fn under_tag(redis: &Redis, key: Key) -> Self {
        Self::new(redis, &[key], &[PREFIX, key.tag()].concat())
    }

    fn new(redis: &Redis, tags: &[Key], start: &str) -> Self {
        // The user's prefix may have characters that mean something in a pattern.
        let prefix: String = redis.0.key_prefix.chars().flat_map(|it| ['\\', it]).collect();
        Self {
            redis: redis.clone(),
            layout: redis.topology().layout.clone(),
            nodes: tags.iter().map(|&tag| AuxConnection::new(redis, tag)).collect(),
            cursor: None,
            pattern: format!("{prefix}{start}*"),
        }
    }

    pub fn store_time(&self) -> Millis {
        self.redis.time().now()
    }

    /// Gives the next page of keys that hold strings, each with its value.
    pub async fn next_strings(&mut self) -> Result<Option<Vec<(Key, Vec<u8>)>>, StoreError> {
        let page = self.next_values::<Option<Vec<u8>>>("string", |read, name| read.get(name));
        let page = page.await?.map(IntoIterator::into_iter);
        // A key may have expired since it was listed.
        Ok(page.map(|page| page.filter_map(|(key, value)| Some((key, value?))).collect()))
    }

    /// Gives the next page of keys of one Redis type, each with the answer to the command that
    /// `read` adds for its name.
    pub async fn next_values<T: FromRedisValue>(
        &mut self,
        kind: &str,
        read: impl Fn(&mut Pipeline, String) -> &mut Pipeline,
    ) -> Result<Option<Vec<(Key, T)>>, StoreError> {
        let Some(keys) = self.next_keys(kind).await? else { return Ok(None) };
        let mut commands = pipe();
        for key in &keys {
            read(&mut commands, [&self.redis.0.key_prefix, key.as_str()].concat());
        }
        let values: Vec<T> = match self.nodes.last_mut() {
            Some(node) if !keys.is_empty() => node.go_on(&commands).await?,
            _ => Vec::new(),
        };
        Ok(Some(keys.into_iter().zip(values).collect()))
    }

    /// Gives the next page of keys of one Redis type. It may be empty.
    pub async fn next_keys(&mut self, kind: &str) -> Result<Option<Vec<Key>>, StoreError> {
        // A key could have gone from a node that has yet to be searched to one that has been.
        if self.redis.topology().layout != self.layout {
            return Err(StoreError::unavailable("Redis's slots have moved meanwhile; try again"));
        }
        if self.cursor.take_if(|cursor| *cursor == 0).is_some() {
            self.nodes.pop();
        }
        let Some(node) = self.nodes.last_mut() else { return Ok(None) };
        let mut scan = pipe();
        scan.cmd("SCAN").arg(self.cursor.unwrap_or(0)).arg("MATCH").arg(&self.pattern);
        scan.arg("COUNT").arg(KEYS_PER_STEP).arg("TYPE").arg(kind);
        let ((next, names),): ((u64, Vec<Vec<u8>>),) = match self.cursor {
            None => node.ask(&scan).await?,
            // A cursor means nothing to another server.
            Some(_) => node.go_on(&scan).await?,
        };
        self.cursor = Some(next);
        let prefix = self.redis.0.key_prefix.as_bytes();
        let keys = names.iter().filter_map(|name| Key::from_bytes(name.strip_prefix(prefix)?));
        Ok(Some(keys.filter(Key::is_well_formed).collect()))
    }
}
