//! Goes through Weir's keys in Redis a page at a time, so that decisions go on in between.

use itertools::izip;
use redis::{FromRedisValue, Pipeline, pipe};

use super::{AuxConnection, Redis, topology::Layout};
use crate::{
    limit::Millis,
    storage::{Key, StoreError, key::PREFIX, system_time},
};

/// Each step looks at so many keys, which takes Redis about a millisecond.
const KEYS_PER_STEP: usize = 1_000;

/// A search for the keys that [`Key`] names and that have one Redis type. A key that exists all the
/// while comes at least once.
pub struct KeyScan {
    redis: Redis,
    layout: Layout,
    pattern: String,
    redis_type: &'static str,
    /// These nodes have yet to be searched. The last one is, from `cursor` on.
    nodes: Vec<AuxConnection>,
    /// This is None before the node's first step, and 0 after its last.
    cursor: Option<u64>,
    /// The last step has found these keys, and they have not been handed out.
    found: Vec<Key>,
}

impl KeyScan {
    /// Searches every primary.
    pub fn of_all(redis: &Redis, redis_type: &'static str) -> Result<Self, StoreError> {
        let nodes = redis.topology().layout.nodes();
        let tags: Option<Vec<Key>> = nodes.iter().map(|node| redis.key_on(node)).collect();
        let tags = tags.filter(|tags| !tags.is_empty());
        let tags = tags.ok_or_else(|| StoreError::unavailable("a primary of Redis is away"))?;
        Ok(Self::new(redis, &tags, PREFIX, redis_type))
    }

    /// Searches the keys under one hash tag. That still takes a look at every key of their node.
    pub fn under_tag(redis: &Redis, key: Key, redis_type: &'static str) -> Self {
        Self::new(redis, &[key], &[PREFIX, key.tag()].concat(), redis_type)
    }

    /// `tags` has a key on each node to search, and `start` is how the wanted names begin.
    fn new(redis: &Redis, tags: &[Key], start: &str, redis_type: &'static str) -> Self {
        // The user's prefix may have characters that mean something in a pattern.
        let prefix: String = redis.0.key_prefix.chars().flat_map(|it| ['\\', it]).collect();
        Self {
            redis: redis.clone(),
            layout: redis.topology().layout.clone(),
            pattern: format!("{prefix}{start}*"),
            redis_type,
            nodes: tags.iter().map(|&tag| AuxConnection::new(redis, tag)).collect(),
            cursor: None,
            found: Vec::new(),
        }
    }

    /// Gives up to `most` further keys, or None after the last.
    pub async fn next_keys(&mut self, most: usize) -> Result<Option<Vec<Key>>, StoreError> {
        while self.found.is_empty() {
            // A key could have gone from a node that has yet to be searched to one that has been.
            if self.redis.topology().layout != self.layout {
                return Err(StoreError::unavailable("Redis's slots have just moved; try again"));
            }
            if self.cursor.take_if(|cursor| *cursor == 0).is_some() {
                self.nodes.pop();
            }
            let Some(node) = self.nodes.last_mut() else { return Ok(None) };
            let mut scan = pipe();
            scan.cmd("SCAN").arg(self.cursor.unwrap_or(0)).arg("MATCH").arg(&self.pattern);
            scan.arg("COUNT").arg(KEYS_PER_STEP).arg("TYPE").arg(self.redis_type);
            let ((next, names),): ((u64, Vec<Vec<u8>>),) = match self.cursor {
                None => node.ask(&scan).await?,
                // A cursor means nothing to another server.
                Some(_) => node.go_on(&scan).await?,
            };
            let prefix = self.redis.0.key_prefix.as_bytes();
            let keys = names.iter().filter_map(|name| Key::from_bytes(name.strip_prefix(prefix)?));
            (self.cursor, self.found) = (Some(next), keys.filter(Key::is_well_formed).collect());
        }
        Ok(Some(self.found.split_off(self.found.len().saturating_sub(most))))
    }

    /// Gives some further keys that hold strings, each with its value.
    pub async fn next_strings(&mut self) -> Result<Option<Vec<(Key, Vec<u8>)>>, StoreError> {
        let Some(keys) = self.next_keys(KEYS_PER_STEP).await? else { return Ok(None) };
        let values: Vec<Option<_>> = self.read(&keys, |read, name| read.get(name)).await?;
        // A key may have expired since it was found.
        Ok(Some(izip!(keys, values).filter_map(|(key, value)| Some((key, value?))).collect()))
    }

    /// Gives up to `most` further keys, each with the answer to the command that `read` adds for
    /// its name, and with the time at which it expires by this machine's clock.
    pub async fn next_expiring<T: FromRedisValue>(
        &mut self,
        most: usize,
        read: fn(&mut Pipeline, String) -> &mut Pipeline,
    ) -> Result<Option<Vec<(Key, T, Millis)>>, StoreError> {
        let Some(keys) = self.next_keys(most).await? else { return Ok(None) };
        let lifetimes: Vec<i64> = self.read(&keys, |read, name| read.pttl(name)).await?;
        let expiries = lifetimes.into_iter().map(|it| system_time().saturating_add_signed(it));
        let values = self.read(&keys, read).await?;
        Ok(Some(izip!(keys, values, expiries).collect()))
    }

    /// Sends one command for each of the keys that were found last, and gives the answers.
    async fn read<T: FromRedisValue>(
        &mut self,
        keys: &[Key],
        read: fn(&mut Pipeline, String) -> &mut Pipeline,
    ) -> Result<Vec<T>, StoreError> {
        let (node, mut commands) = (self.nodes.last_mut().expect("a node has the keys"), pipe());
        for key in keys {
            read(&mut commands, node.whole_name(key));
        }
        node.go_on(&commands).await
    }
}
