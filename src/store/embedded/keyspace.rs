//! Values that expire, in shards small enough that neither a sweep nor growth stalls a call.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::RandomState};

use crate::limit::Millis;

pub const SHARDS: usize = 256;

struct Entry {
    value: Vec<u8>,
    expires: Millis,
}

pub struct Keyspace {
    shards: Vec<HashMap<Box<[u8]>, Entry>>,
    hasher: RandomState,
    len: usize,
    /// Stands still while the script runs, as in Redis.
    now: Millis,
}

impl Default for Keyspace {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| HashMap::default()).collect();
        Self { shards, hasher: RandomState::default(), len: 0, now: 0 }
    }
}

impl Keyspace {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn time(&self) -> Millis {
        self.now
    }

    pub fn set_time(&mut self, now: Millis) {
        self.now = now;
    }

    /// May return an expired value that no sweep has reached. The script ignores its counters.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.shards[self.shard_of(key)].get(key).map(|entry| &*entry.value)
    }

    /// With no lifetime, the key keeps the expiry that it has.
    pub fn set(&mut self, key: &[u8], value: &[u8], lifetime: Option<Millis>) {
        let expires = self.now + lifetime.unwrap_or(0);
        let shard = self.shard_of(key);
        if let Some(entry) = self.shards[shard].get_mut(key) {
            value.clone_into(&mut entry.value);
            entry.expires = entry.expires.max(expires);
        } else {
            self.shards[shard].insert(key.into(), Entry { value: value.into(), expires });
            self.len += 1;
        }
    }

    pub fn remove(&mut self, key: &[u8]) {
        let shard = self.shard_of(key);
        self.len -= usize::from(self.shards[shard].remove(key).is_some());
    }

    pub fn sweep(&mut self, shard: usize, now: Millis) {
        let shard = &mut self.shards[shard];
        let before = shard.len();
        shard.retain(|_, entry| entry.expires > now);
        shard.shrink_to(2 * shard.len());
        self.len -= before - shard.len();
    }

    fn shard_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_frees_idle_keys_and_their_room() {
        let mut keyspace = Keyspace::default();
        for client in 0..10_000_u32 {
            keyspace.set(&client.to_le_bytes(), b"idle", Some(1_000));
        }
        keyspace.set(b"busy", b"first", Some(5_000));
        keyspace.set(b"busy", b"second", None);

        (0..SHARDS).for_each(|shard| keyspace.sweep(shard, 999));
        assert_eq!(keyspace.len(), 10_001);
        (0..SHARDS).for_each(|shard| keyspace.sweep(shard, 1_000));
        assert_eq!(keyspace.len(), 1);
        assert_eq!(keyspace.get(b"busy"), Some(&b"second"[..]));
        assert!(keyspace.shards.iter().map(HashMap::capacity).sum::<usize>() < 10);
    }
}
