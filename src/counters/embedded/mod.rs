//! The store that needs no Redis: one interpreter that all workers share.

mod interpreter;
mod journal;
mod keyspace;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use self::keyspace::SHARDS;
pub use self::{interpreter::Interpreter, journal::Journal};
use super::{
    queue::{Queue, queue},
    script::Batch,
};
use crate::storage::{Clock, Key, StoreError, system_time};

/// An idle key is freed at most this long after it expires.
const SWEEP_ROUND: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Embedded(Arc<Mutex<Interpreter>>);

impl Embedded {
    pub const DEFAULT_BYTES: usize = 1 << 30;

    /// Idle keys are freed by a task on the current runtime.
    pub fn new() -> Result<Self, StoreError> {
        Self::within(Self::DEFAULT_BYTES)
    }

    pub fn within(max_bytes: usize) -> Result<Self, StoreError> {
        let interpreter = Arc::new(Mutex::new(Interpreter::within(max_bytes)?));
        tokio::spawn(sweep(Arc::downgrade(&interpreter)));
        Ok(Self(interpreter))
    }

    pub(super) async fn keys_beside(&self, key: Key) -> Vec<Key> {
        let mut keys = Vec::new();
        for shard in 0..SHARDS {
            let sibling = |name: &[u8]| key.sibling(str::from_utf8(name).ok()?);
            keys.extend(self.0.lock().keyspace().names(shard).filter_map(sibling));
            tokio::task::yield_now().await;
        }
        keys
    }

    pub(super) fn open(&self, clock: Clock) -> Queue {
        let (queue, mut backlog) = queue();
        let interpreter = Arc::clone(&self.0);
        tokio::spawn(async move {
            while let Some(mut jobs) = backlog.take().await {
                backlog.dispatch(&mut jobs);
                for batch in Batch::group(jobs, |_, _| true) {
                    interpreter.lock().answer(batch, &clock);
                }
            }
        });
        queue
    }
}

async fn sweep(interpreter: Weak<Mutex<Interpreter>>) {
    let keys = metrics::gauge!("weir_embedded_keys");
    for shard in (0..SHARDS).cycle() {
        tokio::time::sleep(SWEEP_ROUND / SHARDS as u32).await;
        let Some(interpreter) = interpreter.upgrade() else { return };
        let interpreter = interpreter.lock();
        let mut keyspace = interpreter.keyspace();
        keyspace.sweep(shard, system_time());
        keys.set(keyspace.len() as f64);
    }
}
