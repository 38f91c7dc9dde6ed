//! Keeps the tenants, API keys, overrides, blocks and credits that change while Weir runs.
//!
//! Changes come in from the admin API as edits of a [`Draft`], and are committed to the `store`
//! with their audit entries. `mirror` copies the store into a [`TenantIndex`] for each domain. What
//! goes out to each call is its tenant, with the directory's settings in place of the policy's, and
//! its blocks.
//!
//! A record belongs to a *subject*, which is a client as it is shown, or `tier:NAME`. A tenant's
//! `credits` have a subject of their own, and so have the overrides of `pools`. Overrides and blocks
//! together are called *exceptions*.

mod applied;
mod audit;
mod blocks;
mod client;
mod credits;
mod draft;
mod entry;
mod idle;
mod index;
mod key_attributes;
mod migration;
mod mirror;
mod overrides;
mod pools;
mod record;
mod regions;
pub mod rows;
mod self_service;
mod snapshot;
mod stamps;
pub mod store;
mod target;

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use itertools::Itertools;
use tokio::sync::Mutex;

pub use self::{
    audit::{AuditEntry, Author},
    blocks::BlockEnd,
    client::{Client, ClientNetwork, TIER_PREFIX, parse_address, tier_subject},
    credits::Balance,
    draft::{CallTiers, ChangeError, Draft, TenantSettings, Unblock},
    entry::{IndexEntry, PinnedTenant},
    idle::{AffectedSubjects, IdleException},
    index::{IndexHandle, KeyOwner, TenantIndex, TenantIndexes},
    key_attributes::KeyAttributes,
    migration::{MergedRecords, RecordCopy},
    mirror::RECORDS_PER_COMMIT,
    overrides::{Baseline, NoEffect, gives_more},
    pools::POOLS,
    record::{Block, Direction, DirectoryRecord, Facts, Override, is_in_force},
    snapshot::Snapshot,
    target::{OverrideTarget, Stage},
};
use self::{
    mirror::Mirror,
    store::{Commit, DirectoryStore},
};
use crate::{
    policy::{Domain, Mistake, lowercase},
    storage::{PerPeer, StoreError},
};

const POLL_EVERY: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(600);
const MIN_SNAPSHOT_PAUSE: Duration = Duration::from_millis(500);
/// A snapshot is written at least this often, since an old one is not used.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(86_400);
/// A change is tried again for this long while other replicas' changes come first.
const CONTENTION_TIMEOUT: Duration = Duration::from_secs(30);
/// A domain may have this many records.
const MAX_RECORDS: usize = 10_000_000;

fn directory_is_full() -> ChangeError {
    let cause = format!("the directory is full, at {MAX_RECORDS} records");
    Mistake::new(cause, "remove tenants that have left").into()
}

/// Reads and changes the records of all domains, and keeps this replica's copy of them current.
pub struct Directory {
    pub indexes: Arc<TenantIndexes>,
    mirror: Mutex<Mirror>,
    /// These are for reading the other regions' audit logs.
    peers: PerPeer<Mutex<DirectoryStore>>,
}

impl Directory {
    pub fn new(store: DirectoryStore) -> Self {
        let indexes = Arc::<TenantIndexes>::default();
        let peers = PerPeer::new(store.redis(), |it| Mutex::new(DirectoryStore::in_redis(it)));
        Self { mirror: Mutex::new(Mirror::new(store, Arc::clone(&indexes))), indexes, peers }
    }

    /// Reads what has changed in the store.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        self.mirror.lock().await.catch_up().await
    }

    /// Loads the snapshot while the store is away. If it cannot be used, the indexes stay loading.
    pub async fn start_from(&self, snapshot: &Snapshot) {
        let mut mirror = self.mirror.lock().await;
        match snapshot.read().and_then(|rows| mirror.start_from(rows)) {
            Ok(()) => tracing::warn!("starting from the snapshot of the directory"),
            Err(error) => tracing::warn!(
                "not ready until Redis is, for want of a snapshot of the directory: {error}"
            ),
        }
    }

    /// Puts the snapshot's records back into a store that has none at all.
    pub async fn restore_from(&self, snapshot: &Snapshot) {
        let mut mirror = self.mirror.lock().await;
        if snapshot.read().and_then(|rows| mirror.start_from(rows)).is_ok() {
            // A failure is logged when the directory is next brought up to date.
            let _ = mirror.catch_up().await;
        }
    }

    /// Writes the snapshot after each change, taking at most a twentieth of a core, and once more
    /// after `stop`.
    pub async fn keep_snapshot(
        &self,
        snapshot: &Snapshot,
        is_wanted: impl Fn() -> bool,
        stop: impl Future,
    ) {
        let mut stop = std::pin::pin!(stop);
        let mut stopped = false;
        let mut failing = false;
        let mut pause = Duration::ZERO;
        // This holds the count of writes that the snapshot covers, and when it was written.
        let mut saved: Option<(usize, Instant)> = None;
        while !stopped {
            stopped = tokio::time::timeout(pause.max(MIN_SNAPSHOT_PAUSE), &mut stop).await.is_ok();
            let writes = self.indexes.writes();
            let started = Instant::now();
            let is_current = saved
                .is_some_and(|(covered, at)| covered == writes && at.elapsed() < SNAPSHOT_EVERY);
            pause = Duration::ZERO;
            if is_current || self.indexes.is_loading() || !is_wanted() {
                continue;
            }
            let (snapshot, indexes) = (snapshot.clone(), Arc::clone(&self.indexes));
            let written = tokio::task::spawn_blocking(move || snapshot.write(&indexes)).await;
            let written = written.map_err(io::Error::other).flatten();
            if !failing && let Err(error) = &written {
                tracing::warn!(
                    "this replica will not start without Redis, since it cannot write to --data: {error}"
                );
            }
            failing = written.is_err();
            saved = written.is_ok().then_some((writes, started));
            pause = 20 * started.elapsed();
        }
    }

    /// Polls the store for changes, and tidies it now and then. What is in memory stays in force
    /// while the store is away.
    pub async fn follow(&self, is_wanted: impl Fn() -> bool) -> Infallible {
        let mut failing = false;
        let mut tidied = Instant::now();
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            if !is_wanted() {
                continue;
            }
            let mut mirror = self.mirror.lock().await;
            let mut result = mirror.catch_up().await;
            if result.is_ok() && tidied.elapsed() > TIDY_EVERY {
                let found = mirror.tidy().await;
                if !matches!(found, Ok(true)) {
                    tidied = Instant::now();
                }
                result = found.map(drop);
            }
            if !failing && let Err(error) = &result {
                tracing::error!("the directory is not in step with the store: {error}");
            }
            failing = result.is_err();
            metrics::gauge!("weir_directory_in_step").set(u8::from(!failing));
        }
    }

    /// Makes all of `edit`'s changes or none. If another replica's change comes first, `edit` runs
    /// again. This future must not be cancelled.
    ///
    /// It returns how many subjects changed and, if there is an `author`, their audit entries.
    pub async fn change(
        &self,
        domain: &Domain,
        author: Option<&Author<'_>>,
        call_tiers: &CallTiers,
        edit: impl Fn(&mut Draft<'_>) -> Result<(), ChangeError>,
    ) -> Result<(usize, Vec<AuditEntry>), ChangeError> {
        let name = lowercase(&domain.name);
        let mut mirror = self.mirror.lock().await;
        let started = Instant::now();
        while started.elapsed() < CONTENTION_TIMEOUT {
            mirror.catch_up().await?;
            let index = mirror.index(&name);
            let mut draft = Draft::new(domain, &index, call_tiers);
            edit(&mut draft)?;

            let (mut writes, mut changes) = (Vec::new(), Vec::new());
            let mut changed = HashSet::default();
            for (subject, new) in &draft.records {
                let old = index.get(subject).map(|entry| entry.record.as_of(draft.now));
                if old.is_none() && index.size() >= MAX_RECORDS {
                    return Err(directory_is_full());
                }
                let old = old.unwrap_or_default();
                if old != *new {
                    writes.push(mirror.next_version(&name, subject, new));
                    let owner = credits::owner_of(subject);
                    changed.insert(owner);
                    // The pools are no client's, so their entries are of the whole domain.
                    let of = if owner == POOLS { "" } else { owner };
                    changes.extend(author.map(|it| AuditEntry::between(it, of, &old, new)));
                }
            }
            let changed = changed.len();
            let audit = changes.iter().map(|change| change.to_stored(&name)).collect_vec();
            if changed == 0 {
                // It may be the retry of a change that no replica of Redis confirmed.
                let is_safe = mirror.store.is_replicated().await?;
                return if is_safe { Ok((0, changes)) } else { Err(ChangeError::Unreplicated) };
            }
            match mirror.commit(writes, &audit).await? {
                Commit::Done => return Ok((changed, changes)),
                Commit::Unreplicated => return Err(ChangeError::Unreplicated),
                Commit::Outdated => {}
            }
        }
        Err(ChangeError::Contended)
    }

    /// Adds an audit entry for something that changes no record, such as a reset.
    pub async fn log(&self, domain: &Domain, change: &AuditEntry) -> Result<(), StoreError> {
        self.mirror
            .lock()
            .await
            .commit(Vec::new(), &[change.to_stored(&domain.name)])
            .await
            .map(drop)
    }

    /// Adds an audit entry that other replicas may add too. If `find_same` gives a value for one of
    /// the subject's latest entries, nothing is added, and the oldest such value is returned.
    pub async fn log_once<T>(
        &self,
        domain: &str,
        change: &AuditEntry,
        find_same: &(impl Fn(&str) -> Option<T> + Sync),
    ) -> Result<Option<T>, StoreError> {
        self.mirror.lock().await.store.log_once(change.to_stored(domain), find_same).await
    }

    /// Reads a page of this region's audit log, newest first, with each entry as JSON.
    pub async fn audit(
        &self,
        domain: &str,
        subject: Option<&str>,
        skip: u32,
        count: u32,
    ) -> Result<Vec<String>, StoreError> {
        self.mirror.lock().await.store.read_audit(&lowercase(domain), subject, skip, count).await
    }

    /// Lists the tiers that tenants have and the policy lacks, each with its number of tenants.
    pub fn lost_tiers(&self, domain: &Domain) -> Vec<(Box<str>, usize)> {
        self.indexes.of(&domain.name).map(|index| index.lost_tiers(domain)).unwrap_or_default()
    }
}
