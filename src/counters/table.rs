//! A table of values by key, in bounded room. When room runs out, the keys that are furthest from
//! their limits go first, so that a flood of new clients cannot wipe the usage that refuses anyone.
//! A key with a balance never goes, and its room comes on top. Only tenants have such keys.

use std::{cmp::Ordering, collections::HashMap};

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use super::{Counter, Fit, Outcome, Plan, Reading};
use crate::{
    limit::{Millis, is_endless},
    storage::Key,
};

/// A hash map whose order follows the thread's random seed, so that a simulation can be repeated.
pub type SeededMap<K, V> = HashMap<K, V, Seeded>;

#[derive(Clone)]
pub struct Seeded(FixedState);

impl Default for Seeded {
    fn default() -> Self {
        Self(FixedState::with_seed(fastrand::u64(..)))
    }
}

impl std::hash::BuildHasher for Seeded {
    type Hasher = <FixedState as std::hash::BuildHasher>::Hasher;

    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}

/// How near a key's fullest counter is to its limit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Fullness {
    /// The part of the limit that is used, from 0 to 1.
    part: f32,
    /// When that usage has come back, in seconds since the Unix epoch.
    until: u32,
}

impl Fullness {
    /// Stands for a key whose limits are not known, until a call shows them.
    pub const UNKNOWN: Self = Self { part: 0.5, until: 0 };

    fn of(counter: &Counter, reading: &Reading) -> Self {
        let (part, lasts) = match reading.fit {
            Fit::After(wait) => (1.0, wait.max(reading.full_in)),
            _ => (reading.used as f32 / counter.limit.size().max(1) as f32, reading.full_in),
        };
        Self { part: part.min(1.0), until: seconds(reading.at + lasts) }
    }

    /// Passes each key of a plan to `visit`, with its fullness. A key that holds a receipt or an
    /// idempotency key counts as full as the counter that it goes with.
    pub fn of_keys(plan: &Plan, outcome: &Outcome, mut visit: impl FnMut(&Key, Self)) {
        if plan.is_merge() {
            return visit(&plan.counters[0].key, Self::UNKNOWN);
        }
        let mut counters = plan.counters.iter().zip(&outcome.readings).peekable();
        let (mut retry_key, mut of_key) = (plan.retry_key(), Self::default());
        while let Some((counter, reading)) = counters.next() {
            let fullness = Self::of(counter, reading);
            counter.other_keys().chain(&retry_key.take()).for_each(|key| visit(key, fullness));
            of_key.raise(fullness, reading.at);
            if counters.peek().is_none_or(|(next, _)| next.key != counter.key) {
                visit(&counter.key, std::mem::take(&mut of_key));
            }
        }
    }

    /// Takes the fuller of the two, or the new one if the old usage has come back.
    pub fn raise(&mut self, new: Self, now: Millis) {
        if new.part >= self.part || self.until <= seconds(now) {
            *self = new;
        }
    }
}

fn seconds(time: Millis) -> u32 {
    u32::try_from(time.div_ceil(1000)).unwrap_or(u32::MAX)
}

/// Gives a value new bytes, in the room that it has if they fit that exactly.
pub fn overwrite(value: &mut Box<[u8]>, bytes: &[u8]) {
    if value.len() == bytes.len() {
        value.copy_from_slice(bytes);
    } else {
        *value = bytes.into();
    }
}

/// Tells a table how much room a value takes.
pub trait HeapSize {
    fn heap_bytes(&self) -> usize;
}

#[derive(Default, Serialize, Deserialize)]
pub struct Entry<Value> {
    pub value: Value,
    pub expires: Millis,
    pub fullness: Fullness,
}

pub struct Table<Value> {
    entries: SeededMap<Box<[u8]>, Entry<Value>>,
    bytes: usize,
    max_bytes: usize,
}

impl<Value: Default + HeapSize> Table<Value> {
    /// An entry's place in the hash table counts twice, since about half of the places are empty.
    const OVERHEAD_BYTES: usize = 2 * size_of::<(Box<[u8]>, Entry<Value>)>() + 16;

    pub fn new(max_bytes: usize) -> Self {
        Self { entries: SeededMap::default(), bytes: 0, max_bytes }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Says whether a few more entries could make it drop others.
    pub fn is_nearly_full(&self) -> bool {
        self.bytes > self.max_bytes - self.max_bytes / 16
    }

    /// Returns the key's entry. That may have expired, if no sweep has reached it.
    pub fn get(&self, key: &[u8]) -> Option<&Entry<Value>> {
        self.entries.get(key)
    }

    /// Gives an entry for a change that leaves its size as it is.
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut Entry<Value>> {
        self.entries.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Entry<Value>)> {
        self.entries.iter().map(|(key, entry)| (&**key, entry))
    }

    /// Changes the key's entry, which starts empty if the key is new.
    pub fn update<T>(
        &mut self,
        key: &[u8],
        now: Millis,
        change: impl FnOnce(&mut Entry<Value>) -> T,
    ) -> T {
        if self.bytes > self.max_bytes {
            self.evict(now, key);
        }
        let entry = match self.entries.get_mut(key) {
            Some(entry) => {
                self.bytes -= Self::room_for(key, entry);
                entry
            }
            None => self.entries.entry(key.into()).or_default(),
        };
        let result = change(entry);
        self.bytes += Self::room_for(key, entry);
        result
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Entry<Value>> {
        self.entries.remove(key).inspect(|entry| self.bytes -= Self::room_for(key, entry))
    }

    pub fn clear(&mut self) {
        (self.entries, self.bytes) = (SeededMap::default(), 0);
    }

    /// Frees the entries that have expired.
    pub fn sweep(&mut self, now: Millis) {
        self.retain(|_, entry| entry.expires > now);
        self.entries.shrink_to(self.entries.len() * 3 / 2);
    }

    /// Drops the quarter of the entries that is furthest from its limits.
    fn evict(&mut self, now: Millis, spared: &[u8]) {
        let rank = |it: &Entry<Value>| if it.expires > now { it.fullness.part } else { -1.0 };
        let may_go = self.entries.values().filter(|entry| !is_endless(entry.expires));
        let mut ranks: Vec<f32> = may_go.map(rank).collect();
        let (before, quarter) = (self.entries.len(), ranks.len() / 4);
        let (lower, &mut highest, _) = ranks.select_nth_unstable_by(quarter, f32::total_cmp);
        let mut equals = 1 + lower.iter().filter(|&&other| other == highest).count();
        self.retain(|key, entry| match rank(entry).total_cmp(&highest) {
            _ if key == spared || is_endless(entry.expires) => true,
            Ordering::Equal if equals > 0 => {
                equals -= 1;
                false
            }
            order => order.is_ge(),
        });
        metrics::counter!("weir_evicted_total").increment((before - self.entries.len()) as u64);
    }

    fn retain(&mut self, mut stays: impl FnMut(&[u8], &Entry<Value>) -> bool) {
        let gone = self.entries.extract_if(|key, entry| !stays(key, entry));
        self.bytes -= gone.map(|(key, entry)| Self::room_for(&key, &entry)).sum::<usize>();
    }

    fn room_for(key: &[u8], entry: &Entry<Value>) -> usize {
        if is_endless(entry.expires) {
            return 0;
        }
        Self::OVERHEAD_BYTES + key.len() + entry.value.heap_bytes()
    }

    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }
}
