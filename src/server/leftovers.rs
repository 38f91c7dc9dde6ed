//! Keeps a service from starting without the tenants that another store has left in its data
//! folder, and moves them over.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwap;
use itertools::Itertools;

use super::Settings;
use crate::{
    compat::{ActivePolicy, Policy},
    counters::RedisCounters,
    directory::{Directory, Snapshot, TenantIndexes, store::DirectoryStore},
    storage::RedisSettings,
};

const POLL_EVERY: Duration = Duration::from_millis(100);
const NOT_COMPLETE: &str = "the move is not complete; it is safe to run it again";

/// Compares the store in use with what the data folder holds of other stores.
pub struct Leftovers {
    folder: PathBuf,
    in_use: Arc<TenantIndexes>,
    /// The snapshot of the Redis in use, or None for the embedded store.
    own_snapshot: Option<Snapshot>,
    /// This Redis has been used with this folder before, so other snapshots may be other services'.
    has_run_here: bool,
    /// The flags that give `weir migrate` the store in use.
    store_flags: String,
    has_passed: AtomicBool,
    _in_use_mark: Option<File>,
}

/// The directory that the embedded store has left in this folder, if any.
async fn embedded_directory(folder: &Path) -> anyhow::Result<Option<Directory>> {
    if !DirectoryStore::file_in(folder).exists() {
        return Ok(None);
    }
    let directory = Directory::new(DirectoryStore::in_folder(folder)?);
    directory.catch_up().await?;
    Ok(Some(directory))
}

/// The folder's snapshots that hold records, newest first, without that of the store in use.
fn other_snapshots(folder: &Path, own: Option<&Snapshot>) -> Vec<(Snapshot, TenantIndexes)> {
    let others = Snapshot::all_in(folder).into_iter().filter(|it| Some(it) != own);
    let loaded = others.filter_map(|snapshot| match snapshot.load() {
        Ok(records) => Some((snapshot, records)),
        Err(error) => {
            let file = snapshot.path().display();
            tracing::warn!("any tenants in {file} are not in force: {error}");
            None
        }
    });
    loaded.filter(|(_, records)| !records.is_empty()).collect()
}

fn domains_with_tenants(policy: &Policy) -> impl Iterator<Item = &str> {
    policy.native_domains().map(|domain| &*domain.name)
}

impl Leftovers {
    pub fn new(settings: &Settings, in_use: Arc<TenantIndexes>, own: Option<Snapshot>) -> Self {
        let store_flags = match (&own, &settings.redis.redis_prefix) {
            (None, _) => String::new(),
            (Some(_), None) => " --redis URL".to_owned(),
            (Some(_), Some(prefix)) => format!(" --redis URL --redis-prefix {prefix}"),
        };
        Self {
            folder: settings.data.clone(),
            in_use,
            has_run_here: own.as_ref().is_some_and(|it| it.path().exists()),
            // A folder that cannot be written is reported when the snapshot is written.
            _in_use_mark: own.as_ref().and_then(|it| it.mark_in_use().ok()),
            own_snapshot: own,
            store_flags,
            has_passed: AtomicBool::new(false),
        }
    }

    /// Says whether the check has passed. Until it has, no snapshot may be written, since that
    /// would let the next start pass.
    pub fn has_passed(&self) -> bool {
        self.has_passed.load(Relaxed)
    }

    /// Fails if the folder has records for a domain of the policy, and the store knows none of
    /// them. Snapshots are left to `failure` while the store has not been read.
    pub async fn check(&self, policy: &Policy) -> anyhow::Result<()> {
        if self.own_snapshot.is_some() {
            self.check_embedded_directory(policy).await?;
        }
        if self.in_use.is_loading() { Ok(()) } else { self.check_snapshots(policy) }
    }

    /// Finishes the check once the store has been read, and returns only if it fails.
    pub async fn failure(&self, active: &ArcSwap<ActivePolicy>) -> anyhow::Error {
        while !self.has_passed() {
            tokio::time::sleep(POLL_EVERY).await;
            if !self.in_use.is_loading()
                && let Err(error) = self.check_snapshots(&active.load().policy)
            {
                return error;
            }
        }
        std::future::pending().await
    }

    async fn check_embedded_directory(&self, policy: &Policy) -> anyhow::Result<()> {
        let file = DirectoryStore::file_in(&self.folder);
        // The folder may be that of another service, which is running.
        let left = embedded_directory(&self.folder).await.unwrap_or_else(|error| {
            tracing::warn!("any tenants in {} are not in force: {error:#}", file.display());
            None
        });
        let Some(left) = left else { return Ok(()) };
        for domain in domains_with_tenants(policy) {
            let count = left.indexes.live_entries(domain).len();
            if count > 0 && !self.in_use.knows_any_of(&left.indexes, domain) {
                bail!(self.describe(&file, domain, count, ""));
            }
        }
        Ok(())
    }

    fn check_snapshots(&self, policy: &Policy) -> anyhow::Result<()> {
        let is_new_redis = self.own_snapshot.is_some() && !self.has_run_here;
        let is_in_doubt = |domain: &&str| {
            is_new_redis || self.in_use.of(domain).is_none_or(|index| index.size() == 0)
        };
        let domains = domains_with_tenants(policy).filter(is_in_doubt).collect_vec();
        if !domains.is_empty() {
            let others = other_snapshots(&self.folder, self.own_snapshot.as_ref());
            domains.iter().try_for_each(|domain| self.check_domain(domain, &others))?;
        }
        self.has_passed.store(true, Relaxed);
        Ok(())
    }

    fn check_domain(
        &self,
        domain: &str,
        others: &[(Snapshot, TenantIndexes)],
    ) -> anyhow::Result<()> {
        // The same Redis has another snapshot under each list of URLs.
        if others.iter().any(|(_, records)| self.in_use.knows_any_of(records, domain)) {
            return Ok(());
        }
        for (snapshot, records) in others {
            let count = records.live_entries(domain).len();
            if count == 0 {
                continue;
            }
            let source = format!(" --snapshot {}", snapshot.path().display());
            let problem = self.describe(snapshot.path(), domain, count, &source);
            let may_be_anothers = self.has_run_here || snapshot.is_in_use();
            ensure!(
                may_be_anothers,
                "{problem}; if it is another service's, give each its own --data"
            );
            tracing::warn!("unless it is another service's, {problem}");
        }
        Ok(())
    }

    fn describe(&self, file: &Path, domain: &str, count: usize, source_flag: &str) -> String {
        let store = if self.own_snapshot.is_some() { "Redis" } else { "the embedded store" };
        format!(
            "{} has tenants or exceptions that {store} is not known to have ({count} in domain \
             `{domain}`), so their calls would get the wrong limits; move them with `weir migrate \
             --data {}{source_flag}{}`, or remove that file to start without them",
            file.display(),
            self.folder.display(),
            self.store_flags,
        )
    }
}

/// What `weir migrate` has done.
pub struct Migration {
    /// How many records were new to the store.
    pub records: usize,
    pub has_audit_log: bool,
    /// The old store has credits, which are not moved.
    pub has_left_credits: bool,
    /// Where the old file is now.
    pub set_aside: PathBuf,
}

/// Copies a directory into Redis, or with no Redis into the folder's embedded store, and sets its
/// file aside. Unless a `snapshot` is named, the source is the embedded store or the only snapshot.
pub async fn migrate(
    folder: &Path,
    snapshot: Option<PathBuf>,
    redis: &RedisSettings,
) -> anyhow::Result<Migration> {
    let counters =
        if redis.redis.is_empty() { None } else { Some(RedisCounters::connect(redis).await?) };
    let redis = counters.as_ref().map(RedisCounters::redis);
    let open_target = || {
        let in_redis = redis.map(DirectoryStore::in_redis);
        in_redis.map_or_else(|| DirectoryStore::in_folder(folder), Ok).map(Directory::new)
    };
    if let Some(snapshot) = snapshot.map(Snapshot::at) {
        let records = snapshot.load();
        let records =
            records.with_context(|| format!("cannot read {}", snapshot.path().display()))?;
        return move_snapshot(&snapshot, &records, &open_target()?).await;
    }

    let own = redis.map(|redis| Snapshot::new(folder, redis.name()));
    let snapshots = other_snapshots(folder, own.as_ref());
    let embedded = if redis.is_some() { embedded_directory(folder).await? } else { None };
    if let Some(source) = embedded.filter(|it| !it.indexes.is_empty() || snapshots.is_empty()) {
        let target = open_target()?;
        let records = target.copy_records(&source.indexes).await.context(NOT_COMPLETE)?;
        target.copy_audit_log(&source).await.context(NOT_COMPLETE)?;
        let has_left_credits = source.indexes.has_credits();
        // Closing the database folds its log into the file.
        drop(source);
        let set_aside = set_aside(&DirectoryStore::file_in(folder))?;
        return Ok(Migration { records, has_audit_log: true, has_left_credits, set_aside });
    }
    match &snapshots[..] {
        [(snapshot, records)] => move_snapshot(snapshot, records, &open_target()?).await,
        [] if redis.is_none() => bail!("say where to move it, with --redis URL"),
        [] => bail!("{} has no tenants of another store; check --data", folder.display()),
        several => bail!(
            "there are snapshots of several stores; choose one with --snapshot, newest first: {}",
            several.iter().map(|(snapshot, _)| snapshot.path().display()).join(", ")
        ),
    }
}

async fn move_snapshot(
    snapshot: &Snapshot,
    records: &TenantIndexes,
    target: &Directory,
) -> anyhow::Result<Migration> {
    let file = snapshot.path();
    ensure!(!snapshot.is_in_use(), "a running service keeps {}; stop it first", file.display());
    let has_left_credits = records.has_credits();
    let records = target.copy_records(records).await.context(NOT_COMPLETE)?;
    Ok(Migration { records, has_audit_log: false, has_left_credits, set_aside: set_aside(file)? })
}

fn set_aside(file: &Path) -> anyhow::Result<PathBuf> {
    let mut name = file.as_os_str().to_owned();
    name.push(".moved");
    fs::rename(file, &name).with_context(|| format!("cannot rename {}", file.display()))?;
    Ok(name.into())
}
