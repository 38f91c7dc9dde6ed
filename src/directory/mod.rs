//! Tenants and exceptions that change while Weir runs. They are kept in the store, lie over the
//! policy's, and are held in each replica's memory.

mod blocks;
mod client;
mod draft;
mod idle;
mod index;
mod moving;
mod overlay;
mod overrides;
mod record;
mod replica;
pub mod rows;
mod snapshot;
pub mod store;

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Mutex;

pub use self::{
    blocks::BlockEnd,
    client::{Client, Network, parse_address},
    draft::{CallTiers, Draft, Settings, Unblock},
    idle::{Holders, Idle},
    index::{Entry, KeyOwner, TenantIndex, TenantIndexes},
    overlay::Held,
    overrides::{Baseline, NoEffect, gives_more},
    record::{Block, Direction, Facts, Override, Record, holds},
    replica::RECORDS_PER_COMMIT,
    snapshot::Snapshot,
};
use self::{
    replica::Replica,
    store::{AuditRecord, Commit, DirectoryStore},
};
use crate::{
    policy::{Domain, Mistake, lowercase},
    storage::StoreError,
};

const POLL_EVERY: Duration = Duration::from_millis(200);
const TIDY_EVERY: Duration = Duration::from_secs(600);
const MIN_SNAPSHOT_PAUSE: Duration = Duration::from_millis(500);
/// A snapshot is written at least this often, since an old one is not used.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(86_400);
/// How long a change goes on trying while other replicas' changes come first.
const CONTENTION_TIMEOUT: Duration = Duration::from_secs(30);
/// For each domain.
const MAX_RECORDS: usize = 10_000_000;
pub const TIER_PREFIX: &str = "tier:";

pub fn tier_subject(tier: &str) -> String {
    [TIER_PREFIX, &lowercase(tier.trim())].concat()
}

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Exists(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the change is in force, but no Redis replica has confirmed it, so a failover may lose it"
    )]
    Unreplicated,
    #[error("other changes keep coming first; try again")]
    Contended,
}

pub struct Author<'a> {
    pub who: &'a str,
    pub action: &'a str,
    pub reason: &'a str,
}

/// An entry of the audit log. As JSON, it is the stored format.
#[derive(Serialize)]
pub struct Change {
    at: Timestamp,
    who: String,
    action: String,
    pub subject: String,
    reason: String,
    pub before: Facts,
    pub after: Facts,
}

impl Change {
    pub fn new(author: &Author<'_>, subject: &str) -> Self {
        let [who, action, subject, reason] =
            [author.who, author.action, subject, author.reason].map(Into::into);
        Self {
            at: Timestamp::now(),
            who,
            action,
            subject,
            reason,
            before: Facts::new(),
            after: Facts::new(),
        }
    }

    fn between(author: &Author<'_>, subject: &str, old: &Record, new: &Record) -> Self {
        let (mut before, mut after) = (old.facts(), new.facts());
        before.retain(|name, fact| after.get(name) != Some(fact) || after.remove(name).is_none());
        after.extend(new.new_directions(old));
        Self { before, after, ..Self::new(author, subject) }
    }

    fn note(&self, domain: &str) -> AuditRecord {
        let text = serde_json::to_string(self).expect("text can be JSON");
        AuditRecord { domain: lowercase(domain).into(), subject: self.subject.clone(), text }
    }
}

pub struct Directory {
    pub indexes: Arc<TenantIndexes>,
    replica: Mutex<Replica>,
}

impl Directory {
    pub fn new(store: DirectoryStore) -> Self {
        let indexes = Arc::<TenantIndexes>::default();
        Self { replica: Mutex::new(Replica::new(store, Arc::clone(&indexes))), indexes }
    }

    pub async fn catch_up(&self) -> Result<(), StoreError> {
        self.replica.lock().await.catch_up().await
    }

    /// With none to use, the books stay loading.
    pub async fn start_from(&self, snapshot: &Snapshot) {
        let mut replica = self.replica.lock().await;
        match snapshot.read().and_then(|rows| replica.start_from(rows)) {
            Ok(()) => tracing::warn!("starting from the snapshot of the directory"),
            Err(error) => tracing::warn!(
                "not ready until Redis is, for want of a snapshot of the directory: {error}"
            ),
        }
    }

    /// Puts the snapshot's records back into a store that has none at all.
    pub async fn restore_from(&self, snapshot: &Snapshot) {
        let mut replica = self.replica.lock().await;
        if snapshot.read().and_then(|rows| replica.start_from(rows)).is_ok() {
            // A failure is logged when the directory is next brought up to date.
            let _ = replica.catch_up().await;
        }
    }

    /// Writes the snapshot after each change, taking at most a twentieth of a core, and once more
    /// after `stop`.
    pub async fn keep(&self, snapshot: &Snapshot, is_wanted: impl Fn() -> bool, stop: impl Future) {
        let (mut saved, mut failing, mut pause) = (None::<(usize, Instant)>, false, Duration::ZERO);
        let (mut stop, mut stopped) = (std::pin::pin!(stop), false);
        while !stopped {
            stopped = tokio::time::timeout(pause.max(MIN_SNAPSHOT_PAUSE), &mut stop).await.is_ok();
            let (changes, started) = (self.indexes.writes(), Instant::now());
            let is_current =
                saved.is_some_and(|(of, at)| of == changes && at.elapsed() < SNAPSHOT_EVERY);
            pause = Duration::ZERO;
            if is_current || self.indexes.is_loading() || !is_wanted() {
                continue;
            }
            let (snapshot, indexes) = (snapshot.clone(), Arc::clone(&self.indexes));
            let written = tokio::task::spawn_blocking(move || snapshot.write(&indexes)).await;
            let written = written.map_err(io::Error::other).flatten();
            if let (Err(error), false) = (&written, failing) {
                tracing::warn!(
                    "this replica will not start without Redis, since it cannot write to --data: {error}"
                );
            }
            failing = written.is_err();
            (saved, pause) = (written.ok().map(|()| (changes, started)), 20 * started.elapsed());
        }
    }

    /// What is in memory stays in force while the store is away.
    pub async fn follow(&self, is_wanted: impl Fn() -> bool) -> Infallible {
        let (mut failing, mut tidied) = (false, Instant::now());
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            if !is_wanted() {
                continue;
            }
            let mut replica = self.replica.lock().await;
            let mut result = replica.catch_up().await;
            if result.is_ok() && tidied.elapsed() > TIDY_EVERY {
                let found = replica.tidy().await;
                if !matches!(found, Ok(true)) {
                    tidied = Instant::now();
                }
                result = found.map(drop);
            }
            if let (Err(error), false) = (&result, failing) {
                tracing::error!("the directory is not in step with the store: {error}");
            }
            failing = result.is_err();
            metrics::gauge!("weir_directory_in_step").set(u8::from(!failing));
        }
    }

    /// Makes all of `edit`'s changes or none, on the directory as the store has it, so `edit` may
    /// run again. Returns how many records changed, and with an author their entries in the audit
    /// log. It must not be cancelled.
    pub async fn change(
        &self,
        domain: &Domain,
        author: Option<&Author<'_>>,
        call_tiers: &CallTiers,
        edit: impl Fn(&mut Draft<'_>) -> Result<(), ChangeError>,
    ) -> Result<(usize, Vec<Change>), ChangeError> {
        let name = lowercase(&domain.name);
        let mut replica = self.replica.lock().await;
        let started = Instant::now();
        while started.elapsed() < CONTENTION_TIMEOUT {
            replica.catch_up().await?;
            let index = replica.index(&name);
            let mut draft = Draft::new(domain, &index, call_tiers);
            edit(&mut draft)?;

            let (mut writes, mut changes) = (Vec::new(), Vec::new());
            for (subject, new) in &draft.records {
                let old = index.get(subject).map(|entry| entry.record.as_of(draft.now));
                if old.is_none() && index.size() >= MAX_RECORDS {
                    let cause = format!("the directory is full, at {MAX_RECORDS} records");
                    return Err(Mistake::new(cause, "remove tenants that have left").into());
                }
                let old = old.unwrap_or_default();
                if old != *new {
                    writes.push(replica.next_version(&name, subject, new));
                    changes
                        .extend(author.map(|author| Change::between(author, subject, &old, new)));
                }
            }
            let (changed, notes) =
                (writes.len(), changes.iter().map(|it| it.note(&name)).collect_vec());
            if changed == 0 {
                // It may be the retry of a change that no replica of Redis confirmed.
                let is_safe = replica.store.is_replicated().await?;
                return if is_safe { Ok((0, changes)) } else { Err(ChangeError::Unreplicated) };
            }
            match replica.commit(writes, &notes).await? {
                Commit::Done => return Ok((changed, changes)),
                Commit::Unreplicated => return Err(ChangeError::Unreplicated),
                Commit::Outdated => {}
            }
        }
        Err(ChangeError::Contended)
    }

    /// For a change that is not one of a record.
    pub async fn log(&self, domain: &Domain, change: &Change) -> Result<(), StoreError> {
        self.replica.lock().await.commit(Vec::new(), &[change.note(&domain.name)]).await.map(drop)
    }

    /// Newest first, each as JSON.
    pub async fn audit(
        &self,
        domain: &str,
        subject: Option<&str>,
        skip_and_count: (u32, u32),
    ) -> Result<Vec<String>, StoreError> {
        self.replica.lock().await.store.notes(&lowercase(domain), subject, skip_and_count).await
    }

    /// For each tier that tenants have and the policy lacks, how many have it.
    pub fn lost_tiers(&self, domain: &Domain) -> Vec<(Box<str>, usize)> {
        let tiers =
            self.indexes.of(&domain.name).map(|index| index.tenants_by_tier()).unwrap_or_default();
        tiers
            .into_iter()
            .filter(|(tier, _)| domain.tier_names.find(tier).is_none())
            .sorted()
            .collect()
    }
}
