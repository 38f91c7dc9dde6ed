//! Copies all that a store holds into a file, and merges such a file into any store.
//!
//! `write` asks each part of the store for its data, and sends it out as `item`s in the layout of
//! `file`. `restore` hands those items to the same parts of another store. Each part merges them
//! into what it has, in such a way that to do it twice changes nothing. `join` merges in the same
//! way what a new region lacks of another's store.

mod file;
mod item;
mod join;
mod restore;
mod write;

use std::sync::Arc;

use self::item::Item;
pub use self::{
    file::{BackupFileError, BackupReader, MAX_BLOCK_BYTES, SIGNATURE},
    item::BackupContents,
};
use crate::{
    activity::history::History,
    counters::{Backend, Store},
    directory::Directory,
    storage::StoreError,
    usage::UsageHistory,
    webhooks::Outbox,
};

/// Every part of a store that a backup has.
pub struct StoreParts {
    pub backend: Backend,
    pub counters: Store,
    pub directory: Arc<Directory>,
    pub usage: Arc<UsageHistory>,
    pub activity: Arc<History>,
    pub outbox: Outbox,
}

impl StoreParts {
    /// Gives the same parts for another task.
    pub fn another(&self) -> Self {
        Self {
            backend: self.backend.clone(),
            counters: self.counters.clone(),
            directory: Arc::clone(&self.directory),
            usage: Arc::clone(&self.usage),
            activity: Arc::clone(&self.activity),
            outbox: self.outbox.another(),
        }
    }

    /// Fails while replicas put back what Redis has lost. A backup could lack some of that, and
    /// they could add it on top of what a restore has brought back already.
    fn check_is_whole(&self) -> Result<(), StoreError> {
        match self.backend.redis() {
            Some(redis) if redis.is_recovering() => Err(StoreError::unavailable(
                "Redis has just lost data, which the replicas are putting back; wait a minute",
            )),
            _ => Ok(()),
        }
    }
}
