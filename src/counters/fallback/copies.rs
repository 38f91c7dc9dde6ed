//! The copies of Redis's keys that a replica keeps, and the projections that it makes from them.
//!
//! A copy is a key's value as Redis last showed it, and only Redis's replies change it. A
//! projection starts as the copy, and adds what all replicas are presumed to have admitted since.

use std::{hash::BuildHasher, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::{own_use::OwnUse, share::Share};
use crate::{
    counters::{
        Counter, Op, Reading,
        debts::{Spec, Specs},
        script::Record,
        table::{Fullness, HeapSize, Seeded, Table, overwrite},
    },
    limit::{Millis, is_endless},
    storage::{Key, redis::Loss},
};

const SHARDS: usize = 64;
/// Usage of a shorter period is too small a loss to watch for.
const MIN_WATCHED_PERIOD: Millis = 3_600_000;

/// A value as Redis has shown it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SeenValue {
    pub bytes: Box<[u8]>,
    /// When it was read, in microseconds on Redis's clock.
    pub micros: u64,
    /// The time of the last check of Redis before the value was asked for.
    pub checked_at: Millis,
}

#[derive(Default, Serialize, Deserialize)]
pub struct KeyCopy {
    pub value: SeenValue,
    /// The key's counters that this replica has used.
    pub counters: ThinVec<(Arc<Spec>, OwnUse)>,
    /// The value from before usage last fell sharply, and when it fell. That was a reset, unless
    /// the next check finds that Redis has lost data.
    pub before_fall: Option<Box<(SeenValue, Millis)>>,
    /// Redis has lost the value, and it has been sent to be put back.
    pub is_being_put_back: bool,
}

impl HeapSize for KeyCopy {
    fn heap_bytes(&self) -> usize {
        let before_fall = self.before_fall.as_ref().map_or(0, |it| 48 + it.0.bytes.len());
        let counters = self.counters.capacity() * size_of::<(Arc<Spec>, OwnUse)>();
        self.value.bytes.len() + counters + before_fall
    }
}

impl KeyCopy {
    /// Returns this replica's share of the counter, as its own use of it suggests.
    pub fn share(&self, counter: &Counter, replicas: u32, now: Millis) -> Option<f64> {
        let (_, own_use) = self.counters.iter().find(|(spec, _)| spec.id() == counter.id)?;
        let is_in_use = Record::find(&self.value.bytes, counter.id, now).is_some();
        Some(own_use.share(counter, is_in_use, replicas, now))
    }

    fn note_use(&mut self, counter: &Counter, reading: &Reading, specs: &mut Specs) {
        let spec = Spec::of(counter);
        let place = self.counters.iter().position(|(known, _)| known.id() == counter.id);
        let place = place.unwrap_or_else(|| {
            self.counters.retain(|(spec, own_use)| matters_until(spec, own_use) > reading.at);
            self.counters.reserve_exact(1);
            self.counters.push((specs.share(spec), OwnUse::default()));
            self.counters.len() - 1
        });
        let (known, own_use) = &mut self.counters[place];
        if **known != spec {
            *known = specs.share(spec);
        }
        own_use.note(counter, reading);
    }

    /// Says whether most of the counter's usage has gone, and not by this call.
    fn has_fallen(&self, counter: &Counter, reading: &Reading) -> bool {
        let used_before = reading.used.saturating_add_signed(-reading.change);
        counter.limit.rate.period.length() >= MIN_WATCHED_PERIOD
            && Record::find(&self.value.bytes, counter.id, reading.at)
                .is_some_and(|record| used_before < record.used.div_ceil(2))
    }
}

/// Says until when a replica's own use matters. What it has carried in one period still counts in
/// the next, but a balance has no next.
fn matters_until(spec: &Spec, own_use: &OwnUse) -> Millis {
    own_use.interval_ends + if is_endless(spec.period) { 0 } else { spec.period }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Projection {
    pub value: Box<[u8]>,
    pub shares: ThinVec<Share>,
    /// Redis has answered a call since the projection last admitted one or was written back. The
    /// copy then knows better, once the other replicas have written back too.
    pub is_outdated: bool,
}

impl HeapSize for Projection {
    fn heap_bytes(&self) -> usize {
        self.value.len() + self.shares.capacity() * size_of::<Share>()
    }
}

pub struct Shard {
    pub copies: Table<KeyCopy>,
    pub projections: Table<Projection>,
    pub specs: Specs,
}

/// What one of Redis's replies says of one key.
pub struct Echo<'a> {
    pub key: &'a Key,
    pub value: &'a [u8],
    pub micros: u64,
    pub checked_at: Millis,
    pub fullness: Fullness,
    /// The losses of data that are still being mended.
    pub losses: &'a [Loss],
}

impl Shard {
    /// Copies the key. `readings` has those of its counters that the call met, in the order in
    /// which the script charged them. The call `is_own` unless another region has made it.
    pub fn learn<'a>(
        &mut self,
        Echo { key, value, micros, checked_at, fullness, losses }: Echo<'_>,
        readings: impl Iterator<Item = (&'a Counter, &'a Reading)> + Clone,
        is_own: bool,
    ) {
        let at = micros / 1000;
        // A key that the call has emptied is worth a copy, which outranks other replicas' older
        // ones.
        let was_emptied = || readings.clone().any(|(_, reading)| reading.change < 0);
        if value.is_empty() && !was_emptied() && self.copies.get(key.as_bytes()).is_none() {
            return;
        }
        self.copies.update(key.as_bytes(), at, |entry| {
            let (copy, mut has_fallen, mut is_put_back) = (&mut entry.value, false, false);
            for (counter, reading) in readings {
                if counter.op == Op::PutBack {
                    is_put_back = copy.is_being_put_back;
                    continue;
                }
                // The later calls of one run are older than the value that its first has left here.
                has_fallen |= micros > copy.value.micros && copy.has_fallen(counter, reading);
                let own = Reading { change: if is_own { reading.change } else { 0 }, ..*reading };
                copy.note_use(counter, &own, &mut self.specs);
            }
            copy.before_fall.take_if(|before| before.1 + 60_000 < at);
            if has_fallen && copy.before_fall.is_none() {
                copy.before_fall = Some(Box::new((copy.value.clone(), at)));
            }
            let is_lost = |checked_at| losses.iter().any(|loss| loss.takes(key.slot(), checked_at));
            let is_new = copy.value.micros == 0;
            let replaces_value = match (is_lost(copy.value.checked_at), is_lost(checked_at)) {
                _ if is_new => true,
                // A lost value stays until it has been put back. A server that has been replaced
                // may still answer some calls, and what it says must be put back too.
                (true, false) => is_put_back,
                (false, true) => true,
                // Workers have connections of their own, so an older reply can come after a newer
                // one.
                _ => micros >= copy.value.micros || checked_at > copy.value.checked_at,
            };
            if replaces_value {
                overwrite(&mut copy.value.bytes, value);
                let known = if is_lost(checked_at) { 0 } else { copy.value.checked_at };
                copy.is_being_put_back = false;
                (copy.value.micros, copy.value.checked_at) = (micros, checked_at.max(known));
            }
            let counters = copy.counters.iter().map(|(spec, own_use)| matters_until(spec, own_use));
            entry.expires = counters.fold(Record::last_end(&copy.value.bytes), Millis::max);
            entry.fullness.raise(fullness, at);
        });
    }
}

pub struct Copies {
    pub shards: Vec<Mutex<Shard>>,
    hasher: Seeded,
}

impl Copies {
    /// Makes room for `max_bytes` of copies. Projections, which exist only during an outage, may
    /// take half as much again.
    pub fn new(max_bytes: usize) -> Self {
        let shard = |_| Shard {
            copies: Table::new(max_bytes / SHARDS),
            projections: Table::new(max_bytes / SHARDS / 2),
            specs: Specs::default(),
        };
        Self { shards: (0..SHARDS).map(shard).map(Mutex::new).collect(), hasher: Seeded::default() }
    }

    /// Returns the place in `shards` of the key with this name.
    pub fn place_of(&self, name: &[u8]) -> usize {
        self.hasher.hash_one(name) as usize % SHARDS
    }

    pub fn shard_of(&self, key: &Key) -> &Mutex<Shard> {
        &self.shards[self.place_of(key.as_bytes())]
    }

    pub fn drop_projections(&self) {
        self.shards.iter().for_each(|shard| shard.lock().projections.clear());
    }

    /// Frees what has expired, and returns how many copies are left.
    pub fn sweep(&self, now: Millis) -> usize {
        let sweep = |shard: &Mutex<Shard>| {
            let mut shard = shard.lock();
            shard.copies.sweep(now);
            shard.projections.sweep(now);
            shard.specs.sweep();
            shard.copies.len()
        };
        self.shards.iter().map(sweep).sum()
    }
}
