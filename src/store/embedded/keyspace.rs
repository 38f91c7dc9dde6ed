//! Values that expire, in bounded room, and in shards small enough that no call stalls for one.

use std::{cmp::Ordering, hash::BuildHasher};

use bytes::{Buf, BufMut};
use foldhash::{HashMap, fast::RandomState};

use crate::{limit::Millis, store::script::usage};

pub const SHARDS: usize = 256;
/// What a key takes beside its text and its value: a place in a table, and the allocator's rounding.
const OVERHEAD_BYTES: usize = 144;

fn room_for(key: &[u8], value: &[u8]) -> usize {
    OVERHEAD_BYTES + key.len() + value.len()
}

struct Entry {
    value: Vec<u8>,
    expires: Millis,
    /// How much its counters have used, as far as that fits.
    weight: u32,
    /// Its name is among the changes.
    is_unsaved: bool,
}

/// Stored format 1: the key and the value, each after its length, and the expiry. A removed key has
/// expired.
fn save(key: &[u8], entry: Option<&Entry>, to: &mut Vec<u8>) {
    let (value, expires) = entry.map_or((&[][..], 0), |entry| (&entry.value, entry.expires));
    to.put_u8(key.len() as u8);
    to.put_slice(key);
    to.put_u32_le(value.len() as u32);
    to.put_slice(value);
    to.put_u64_le(expires);
}

pub struct Keyspace {
    shards: Vec<HashMap<Box<[u8]>, Entry>>,
    hasher: RandomState,
    bytes: [usize; SHARDS],
    max_shard_bytes: usize,
    /// Stands still while the script runs, as in Redis.
    now: Millis,
    pub tracks_changes: bool,
    /// For each shard, the names of the keys that are not saved, each after its length.
    changes: Vec<Vec<u8>>,
}

impl Default for Keyspace {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| HashMap::default()).collect();
        let changes = vec![Vec::new(); SHARDS];
        Self {
            shards,
            hasher: RandomState::default(),
            bytes: [0; SHARDS],
            max_shard_bytes: usize::MAX,
            now: 0,
            tracks_changes: false,
            changes,
        }
    }
}

impl Keyspace {
    pub fn len(&self) -> usize {
        self.shards.iter().map(HashMap::len).sum()
    }

    pub fn set_max_bytes(&mut self, bytes: usize) {
        self.max_shard_bytes = bytes / SHARDS;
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
        self.put(key, value, self.now + lifetime.unwrap_or(0), usage(value).1);
    }

    /// Takes a value from another store, for as long as its records last.
    pub fn copy(&mut self, key: &[u8], value: &[u8]) {
        match usage(value) {
            (ends, used) if ends >= self.now => self.put(key, value, ends, used),
            _ => self.remove(key),
        }
    }

    fn put(&mut self, key: &[u8], value: &[u8], expires: Millis, used: u64) {
        let (shard, weight) = (self.shard_of(key), used.try_into().unwrap_or(u32::MAX));
        if self.bytes[shard] > self.max_shard_bytes {
            self.evict(shard, key);
        }
        self.bytes[shard] += room_for(key, value);
        let was_unsaved = if let Some(entry) = self.shards[shard].get_mut(key) {
            self.bytes[shard] -= room_for(key, &entry.value);
            value.clone_into(&mut entry.value);
            (entry.expires, entry.weight) = (entry.expires.max(expires), weight);
            std::mem::replace(&mut entry.is_unsaved, self.tracks_changes)
        } else {
            let entry =
                Entry { value: value.into(), expires, weight, is_unsaved: self.tracks_changes };
            self.shards[shard].insert(key.into(), entry);
            false
        };
        self.note_change(shard, key, was_unsaved);
    }

    pub fn remove(&mut self, key: &[u8]) {
        let shard = self.shard_of(key);
        if let Some(entry) = self.shards[shard].remove(key) {
            self.bytes[shard] -= room_for(key, &entry.value);
            self.note_change(shard, key, entry.is_unsaved);
        }
    }

    fn note_change(&mut self, shard: usize, key: &[u8], is_noted: bool) {
        if self.tracks_changes && !is_noted {
            self.changes[shard].put_u8(key.len() as u8);
            self.changes[shard].put_slice(key);
        }
    }

    pub fn names(&self, shard: usize) -> impl Iterator<Item = &[u8]> {
        self.shards[shard].keys().map(|key| &**key)
    }

    pub fn save_changes(&mut self, shard: usize, to: &mut Vec<u8>) {
        let mut names = &self.changes[shard][..];
        while let Some((key, rest)) =
            names.split_first().map(|(&length, rest)| rest.split_at(length.into()))
        {
            let entry = self.shards[shard].get_mut(key).map(|entry| {
                entry.is_unsaved = false;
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
            let key = saved.split_off(..length.into())?;
            let length = saved.try_get_u32_le().ok()?;
            let value = saved.split_off(..length as usize)?;
            match saved.try_get_u64_le().ok()?.checked_sub(now) {
                Some(lifetime) => self.set(key, value, Some(lifetime)),
                None => self.remove(key),
            }
        }
        Some(())
    }

    pub fn sweep(&mut self, shard: usize, now: Millis) {
        self.retain(shard, |_, entry| entry.expires > now);
        let shard = &mut self.shards[shard];
        shard.shrink_to(2 * shard.len());
    }

    /// Drops the quarter of a shard that has used least, so that a flood of newcomers displaces only
    /// its like.
    fn evict(&mut self, shard: usize, spared: &[u8]) {
        let now = self.now;
        let weight = |entry: &Entry| if entry.expires > now { entry.weight } else { 0 };
        let mut weights: Vec<u32> = self.shards[shard].values().map(weight).collect();
        let (before, quarter) = (weights.len(), weights.len() / 4);
        let (lighter, &mut heaviest, _) = weights.select_nth_unstable(quarter);
        let mut equals = 1 + lighter.iter().filter(|&&other| other == heaviest).count();
        self.retain(shard, |key, entry| match weight(entry).cmp(&heaviest) {
            _ if key == spared => true,
            Ordering::Equal if equals > 0 => {
                equals -= 1;
                false
            }
            order => order.is_ge(),
        });
        metrics::counter!("weir_evicted_total")
            .increment((before - self.shards[shard].len()) as u64);
    }

    fn retain(&mut self, shard: usize, mut stays: impl FnMut(&[u8], &Entry) -> bool) {
        let gone = self.shards[shard].extract_if(|key, entry| !stays(key, entry));
        self.bytes[shard] -= gone.map(|(key, entry)| room_for(&key, &entry.value)).sum::<usize>();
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
