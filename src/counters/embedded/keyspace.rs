//! The embedded store's keys, in shards that are small enough that no call stalls for one.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::{Buf, BufMut};
use foldhash::fast::RandomState;
use parking_lot::Mutex;

use crate::{
    counters::table::{Entry, Fullness, HeapSize, Table, overwrite},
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

/// Each shard has cache lines of its own, so that workers on different shards do not slow each
/// other.
#[repr(align(128))]
struct Shard {
    table: Table<Stored>,
    /// The names of the keys that are not saved, each after its length.
    changes: Vec<u8>,
}

pub struct Keyspace {
    shards: Vec<Mutex<Shard>>,
    hasher: RandomState,
    tracks_changes: AtomicBool,
}

/// What is to be stored under a key. An empty value removes the key.
pub struct Write<'a> {
    pub value: &'a [u8],
    pub expires: Millis,
    /// How near the key is to a limit, which decides how long it stays when room runs out.
    pub fullness: Fullness,
}

impl Keyspace {
    pub fn new(max_bytes: usize) -> Self {
        let shard = |_| Shard { table: Table::new(max_bytes / SHARDS), changes: Vec::new() };
        Self {
            shards: (0..SHARDS).map(shard).map(Mutex::new).collect(),
            hasher: RandomState::default(),
            tracks_changes: AtomicBool::new(false),
        }
    }

    /// From now on, [`Self::save_changes`] has what changes.
    pub fn track_changes(&self) {
        self.tracks_changes.store(true, Relaxed);
    }

    /// Passes the key's value to `visit`, if it has one. That may be one that has expired and that
    /// no sweep has reached, whose records the script ignores.
    pub fn read(&self, key: &[u8], visit: impl FnOnce(&[u8])) {
        if let Some(entry) = self.shard_of(key).lock().table.get(key) {
            visit(&entry.value.bytes);
        }
    }

    pub fn write(&self, key: &[u8], Write { value, expires, fullness }: Write<'_>, now: Millis) {
        let tracks_changes = self.tracks_changes.load(Relaxed);
        let shard = &mut *self.shard_of(key).lock();
        let is_new_change = if value.is_empty() {
            shard.table.remove(key).is_some_and(|entry| !entry.value.is_unsaved)
        } else {
            shard.table.update(key, now, |entry| {
                entry.expires = entry.expires.max(expires);
                entry.fullness.raise(fullness, now);
                let stored = &mut entry.value;
                if *stored.bytes == *value {
                    return false;
                }
                overwrite(&mut stored.bytes, value);
                !std::mem::replace(&mut stored.is_unsaved, tracks_changes)
            })
        };
        if is_new_change && tracks_changes {
            shard.changes.put_u8(key.len() as u8);
            shard.changes.put_slice(key);
        }
    }

    /// Passes the name and the value of each key in one shard to `visit`.
    pub fn each_key(&self, shard: usize, mut visit: impl FnMut(&[u8], &[u8])) {
        self.shards[shard].lock().table.iter().for_each(|(key, it)| visit(key, &it.value.bytes));
    }

    /// Says whether the key is here already, or can be added without dropping another.
    pub fn has_room_for(&self, key: &[u8]) -> bool {
        let table = &self.shard_of(key).lock().table;
        !table.is_nearly_full() || table.get(key).is_some()
    }

    pub fn save_changes(&self, shard: usize, to: &mut Vec<u8>) {
        let Shard { table, changes } = &mut *self.shards[shard].lock();
        let mut names = &changes[..];
        while let Some(key) = names.try_get_u8().ok().and_then(|it| names.split_off(..it.into())) {
            let entry = table.get_mut(key).map(|entry| {
                entry.value.is_unsaved = false;
                &*entry
            });
            save(key, entry, to);
        }
        changes.clear();
    }

    pub fn save_all(&self, shard: usize, to: &mut Vec<u8>) {
        self.shards[shard].lock().table.iter().for_each(|(key, entry)| save(key, Some(entry), to));
    }

    /// Lays saved keys over those that are here. Returns None if they are not whole.
    pub fn load(&self, mut saved: &[u8], now: Millis) -> Option<()> {
        while let Ok(length) = saved.try_get_u8() {
            let key = saved.split_off(..length.into()).filter(|key| !key.is_empty())?;
            let length = saved.try_get_u32_le().ok()?;
            let value = saved.split_off(..length as usize)?;
            let expires = saved.try_get_u64_le().ok()?;
            let value = if expires >= now { value } else { &[] };
            self.write(key, Write { value, expires, fullness: Fullness::UNKNOWN }, now);
        }
        Some(())
    }

    /// Frees the keys of one shard that have expired.
    pub fn sweep(&self, shard: usize, now: Millis) {
        self.shards[shard].lock().table.sweep(now);
    }

    /// Says how many keys there are.
    pub fn count(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().table.len()).sum()
    }

    fn shard_of(&self, key: &[u8]) -> &Mutex<Shard> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_frees_idle_keys_and_their_room() {
        let keyspace = Keyspace::new(usize::MAX);
        let set = |key: &[u8], value: &[u8], expires| {
            keyspace.write(key, Write { value, expires, fullness: Fullness::UNKNOWN }, 0);
        };
        for client in 0..10_000_u32 {
            set(&client.to_le_bytes(), b"idle", 1_000);
        }
        set(b"busy", b"first", 5_000);
        set(b"busy", b"second", 0);

        (0..SHARDS).for_each(|shard| keyspace.sweep(shard, 999));
        assert_eq!(keyspace.count(), 10_001);
        (0..SHARDS).for_each(|shard| keyspace.sweep(shard, 1_000));
        assert_eq!(keyspace.count(), 1);
        let mut busy = Vec::new();
        keyspace.read(b"busy", |value| busy = value.to_vec());
        assert_eq!(busy, b"second");
        assert!(keyspace.shards.iter().map(|it| it.lock().table.capacity()).sum::<usize>() < 10);
    }
}
