//! The store that needs no Redis. It keeps the keys in this process, and saves them in the data
//! folder.
//!
//! Plans come in through a queue for each worker. The worker runs the script on its own thread, and
//! outcomes go out.

mod journal;
mod key_locks;
mod keyspace;
mod offline;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

pub use self::{journal::Journal, keyspace::SHARDS, offline::OfflineCounters};
use self::{
    key_locks::KeyLocks,
    keyspace::{Keyspace, Write},
};
use super::{
    Outcome, Plan,
    queue::{Queue, queue},
    script::{Batch, LINGER, LINGER_ON_CALLERS_TIME, Packed, Record, Reply, run_in_process},
    table::Fullness,
};
use crate::{
    limit::Millis,
    storage::{Clock, Key, StoreError, system_time},
};

/// An idle key is freed at most this long after it expires.
const SWEEP_ROUND: Duration = Duration::from_secs(10);
/// The keys are counted for the metrics after so many shards have been swept.
const SHARDS_PER_COUNT: usize = 8;

#[derive(Clone)]
pub struct Embedded(Arc<Shared>);

struct Shared {
    keyspace: Keyspace,
    locks: KeyLocks,
}

impl Embedded {
    pub const DEFAULT_BYTES: usize = 1 << 30;

    /// Makes a store whose keys take at most so much memory. A task on the current runtime frees
    /// idle keys.
    pub fn new(max_bytes: usize) -> Self {
        let store = Self::of_size(max_bytes);
        tokio::spawn(sweep(Arc::downgrade(&store.0)));
        store
    }

    /// Makes a store that never frees a key, so that the machine's own clock plays no part.
    pub fn keeping_all_keys() -> Self {
        Self::of_size(usize::MAX)
    }

    fn of_size(max_bytes: usize) -> Self {
        Self(Arc::new(Shared { keyspace: Keyspace::new(max_bytes), locks: KeyLocks::new() }))
    }

    fn keyspace(&self) -> &Keyspace {
        &self.0.keyspace
    }

    /// Lists the keys under this one's hash tag.
    pub(super) async fn keys_beside(&self, key: Key) -> Vec<Key> {
        let mut keys = Vec::new();
        for shard in 0..SHARDS {
            let sibling = |name: &[u8]| key.sibling(str::from_utf8(name).ok()?);
            self.keyspace().each_key(shard, |name, _| keys.extend(sibling(name)));
            tokio::task::yield_now().await;
        }
        keys
    }

    /// Lists the keys of one shard, each with its value.
    pub(super) fn keys_of_shard(&self, shard: usize) -> Vec<(Key, Vec<u8>)> {
        let mut keys = Vec::new();
        self.keyspace().each_key(shard, |name, value| {
            keys.extend(Key::from_bytes(name).map(|key| (key, value.to_vec())));
        });
        keys
    }

    pub(super) fn has_room_for(&self, key: &Key) -> bool {
        self.keyspace().has_room_for(key.as_bytes())
    }

    /// Opens one worker's queue, which a task on the current runtime serves.
    pub(super) fn open(&self, clock: Clock) -> Queue {
        let (queue, mut backlog) = queue();
        let store = self.clone();
        tokio::spawn(async move {
            while let Some(mut waiting) = backlog.take().await {
                backlog.dispatch(&mut waiting);
                while !waiting.is_empty() {
                    let (jobs, _locks) = store.0.locks.lock_some(&mut waiting);
                    Batch::group(jobs, |_, _| true)
                        .into_iter()
                        .for_each(|it| store.answer(it, &clock));
                }
            }
        });
        queue
    }

    fn answer(&self, batch: Batch, clock: &Clock) {
        let packed = batch.pack(clock, None);
        let reply = match run(self.keyspace(), &packed) {
            Ok(reply) => reply,
            Err(error) => return batch.fail(&error),
        };
        let Some((mut reply, jobs)) = batch.read(&packed, &reply) else { return };
        let now = if clock.manual_time().is_some() { system_time() } else { reply.now };
        for job in jobs {
            let result = reply.next_outcome(&job.plan);
            if let Ok(outcome) = &result {
                store_keys(self.keyspace(), &reply, &job.plan, outcome, now);
            }
            job.answer(result);
        }
    }
}

/// Runs the script on the values that the keyspace has, and returns its reply.
fn run(keyspace: &Keyspace, packed: &Packed) -> Result<Vec<Vec<u8>>, StoreError> {
    run_in_process(packed, |key, load| keyspace.read(key.as_bytes(), load))
}

/// Stores the keys as the reply's latest call has left them. `now` is the time by which keys
/// expire.
fn store_keys(keyspace: &Keyspace, reply: &Reply<'_>, plan: &Plan, outcome: &Outcome, now: Millis) {
    let linger = if now == reply.now { LINGER } else { LINGER_ON_CALLERS_TIME };
    Fullness::of_keys(plan, outcome, |key, fullness| {
        let value = reply.value_of(key);
        let expires = now + Record::last_end(value).saturating_sub(reply.now) + linger;
        keyspace.write(key.as_bytes(), Write { value, expires, fullness }, now);
    });
}

async fn sweep(store: Weak<Shared>) {
    let keys = metrics::gauge!("weir_embedded_keys");
    for shard in (0..SHARDS).cycle() {
        tokio::time::sleep(SWEEP_ROUND / SHARDS as u32).await;
        let Some(store) = store.upgrade() else { return };
        store.keyspace.sweep(shard, system_time());
        if shard.is_multiple_of(SHARDS_PER_COUNT) {
            keys.set(store.keyspace.count() as f64);
        }
    }
}
