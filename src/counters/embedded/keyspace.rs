//! The embedded store's keys, in shards small enough that no call stalls for one.

use std::hash::BuildHasher;

use bytes::{Buf, BufMut};
use foldhash::fast::RandomState;

use crate::{
    counters::table::{Entry, Fullness, HeapSize, Table},
    limit::Millis,
};

pub const SHARDS: usize = 256;

#[derive(Default)]
struct Stored {
    bytes: Box<[u8]>,
    /// Its key is among the changes that the journal has yet to save.
    is_unsaved: bool,
}

impl HeapSize for Stored {
    fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }
}

/// Stored format 1: the key and the value, each after its length, and the expiry. A removed key has
/// expired.
fn save(key: &[u8], entry: Option<&Entry<Stored>>, to: &mut Vec<u8>) {
    let (value, expires) = entry.map_or((&[][..], 0), |entry| (&entry.value.bytes, entry.expires));
    to.put_u8(key.len() as u8);
    to.put_slice(key);
    to.put_u32_le(value.len() as u32);
    to.put_slice(value);
    to.put_u64_le(expires);
}

pub struct Keyspace {
    shards: Vec<Table<Stored>>,
    hasher: RandomState,
    /// Stands still while the script runs, as in Redis.
    now: Millis,
    pub tracks_changes: bool,
    /// For each shard, the names of the keys that are not saved, each after its length.
    changes: Vec<Vec<u8>>,
}

impl Keyspace {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Table::new(max_bytes / SHARDS)).collect(),
            hasher: RandomState::default(),
            now: 0,
            tracks_changes: false,
            changes: vec![Vec::new(); SHARDS],
        }
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(Table::len).sum()
    }

    pub fn time(&self) -> Millis {
        self.now
    }

    pub fn set_time(&mut self, now: Millis) {
        self.now = now;
    }

    /// May return an expired value that no sweep has reached. The script ignores its counters.
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.shards[self.shard_of(key)].get(key).map(|entry| &*entry.value.bytes)
    }

    /// With no lifetime, the key keeps the expiry that it has.
    pub fn set(&mut self, key: &[u8], value: &[u8], lifetime: Option<Millis>) {
        let (shard, now, tracks_changes) = (self.shard_of(key), self.now, self.tracks_changes);
        let was_unsaved = self.shards[shard].update(key, now, |entry| {
            match entry.value.bytes.len() == value.len() {
                true => entry.value.bytes.copy_from_slice(value),
                false => entry.value.bytes = value.into(),
            }
            entry.expires = entry.expires.max(now + lifetime.unwrap_or(0));
            std::mem::replace(&mut entry.value.is_unsaved, tracks_changes)
        });
        self.note_change(shard, key, was_unsaved);
    }

    /// Notes how near the key is to a limit, which decides how long it stays when room runs out.
    pub fn raise_fullness(&mut self, key: &[u8], fullness: Fullness) {
        let shard = self.shard_of(key);
        if let Some(entry) = self.shards[shard].get_mut(key) {
            entry.fullness.raise(fullness, self.now);
        }
    }

    /// Returns the value that the key had.
    pub fn remove(&mut self, key: &[u8]) -> Option<Box<[u8]>> {
        let shard = self.shard_of(key);
        let stored = self.shards[shard].remove(key)?.value;
        self.note_change(shard, key, stored.is_unsaved);
        Some(stored.bytes)
    }

    fn note_change(&mut self, shard: usize, key: &[u8], is_noted: bool) {
        if self.tracks_changes && !is_noted {
            self.changes[shard].put_u8(key.len() as u8);
            self.changes[shard].put_slice(key);
        }
    }

    pub fn names(&self, shard: usize) -> impl Iterator<Item = &[u8]> {
        self.shards[shard].iter().map(|(key, _)| key)
    }

    pub fn save_changes(&mut self, shard: usize, to: &mut Vec<u8>) {
        let mut names = &self.changes[shard][..];
        while let Some((key, rest)) =
            names.split_first().map(|(&length, rest)| rest.split_at(length.into()))
        {
            let entry = self.shards[shard].get_mut(key).map(|entry| {
                entry.value.is_unsaved = false;
                &*entry
            });
            save(key, entry, to);
            names = rest;
        }
        self.changes[shard].clear();
    }

    pub fn save_all(&self, shard: usize, to: &mut Vec<u8>) {
        self.shards[shard].iter().for_each(|(key, entry)| save(key, Some(entry), to));
    }

    /// Lays saved keys over those that are here. None if they are not whole.
    pub fn load(&mut self, mut saved: &[u8], now: Millis) -> Option<()> {
        self.now = now;
        while let Ok(length) = saved.try_get_u8() {
            let key = saved.split_off(..length.into()).filter(|key| !key.is_empty())?;
            let length = saved.try_get_u32_le().ok()?;
            let value = saved.split_off(..length as usize)?;
            match saved.try_get_u64_le().ok()?.checked_sub(now) {
                Some(lifetime) => {
                    self.set(key, value, Some(lifetime));
                    self.raise_fullness(key, Fullness::UNKNOWN);
                }
                None => drop(self.remove(key)),
            }
        }
        Some(())
    }

    pub fn sweep(&mut self, shard: usize, now: Millis) {
        self.shards[shard].sweep(now);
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
        let mut keyspace = Keyspace::new(usize::MAX);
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
        assert!(keyspace.shards.iter().map(Table::capacity).sum::<usize>() < 10);
    }
}
