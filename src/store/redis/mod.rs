//! One Redis, with or without Sentinels, or a Cluster.
//!
//! The redis crate's cluster client resends a command after a dropped connection, which could
//! charge a call twice. So calls are routed here, over the crate's plain connections.

mod dial;
mod dialect;
mod discovery;
mod heartbeat;
mod link;
mod losses;
mod monitor;
mod node;
mod router;
mod saved;
mod seeds;
mod sentinel;
mod settings;
mod side;
mod topology;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::{
    dial::Network, discovery::RedisSetupError, losses::Loss, router::Router,
    settings::RedisSettings, side::Side,
};
use self::{
    dial::{Address, Connections, Dialer},
    discovery::Discovery,
    losses::Markers,
    monitor::Monitor,
    saved::SavedFiles,
    topology::Topology,
};
use super::{
    Clock, Key, StoreError,
    fallback::{Fallback, Fleet},
};

/// How often Redis is checked.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The least time between two checks, however many calls fail.
const CHECK_GAP: Duration = Duration::from_millis(100);
/// However patient calls are, a check gives up on a silent node by then, to see if it has a successor.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// What the workers share: how to connect, and which node serves which key.
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    key_prefix: String,
    name: Key,
    /// Tells this replica from the others in Redis.
    replica_name: String,
    clock: Clock,
    fallback: Fallback,
    files: Option<SavedFiles>,
    topology: ArcSwap<Topology>,
    markers: Mutex<Vec<Markers>>,
    reachable: AtomicBool,
    /// The last check found a fault that waiting will not mend.
    is_unusable: AtomicBool,
    /// Asks for a check soon.
    stale: Arc<Notify>,
    /// Notified at the end of each check.
    checked: Notify,
}

impl Redis {
    /// Fails for a mistake that waiting will not mend. A Redis that is merely down is sought
    /// again by a task on the current runtime.
    pub async fn connect(flags: &RedisSettings) -> Result<Self, RedisSetupError> {
        let (dialer, seeds) = Dialer::new(flags)?;
        let (database, prefix) = (dialer.database().to_string(), flags.redis_prefix.as_deref());
        let name = Key::new(seeds.iter().map(|it| &**it).chain([&*database]).chain(prefix));
        let checking = dialer.with_timeout_of_at_most(CHECK_TIMEOUT);
        let discovery = Discovery::new(seeds, &checking, flags);
        let mut monitor = Monitor::new(discovery, Connections::new(checking), flags.redis_sharded);
        let mut shared = Shared {
            dialer,
            // A brace would begin the key's hash tag, and so choose its node.
            key_prefix: prefix.unwrap_or_default().replace('{', "%7B"),
            name,
            replica_name: format!("{:032x}", fastrand::u128(..)),
            clock: flags.clock.clone(),
            fallback: Fallback::new(flags),
            files: flags.data.as_ref().map(|folder| SavedFiles::new(folder, name.tag())),
            topology: ArcSwap::default(),
            markers: Mutex::default(),
            // So that a first failure is logged as a change.
            reachable: AtomicBool::new(true),
            // So that such a fault at the start is only returned, and not also logged.
            is_unusable: AtomicBool::new(true),
            stale: Arc::default(),
            checked: Notify::new(),
        };
        shared.load()?;
        let redis = Self(Arc::new(shared));
        match redis.0.check(&mut monitor).await {
            Ok(()) | Err(RedisSetupError::Unreachable(_)) => {}
            Err(error) => return Err(error),
        }
        tokio::spawn(keep_checking(Arc::downgrade(&redis.0), Arc::clone(&redis.0.stale), monitor));
        Ok(redis)
    }

    /// Counts replicas and writes usage back. Once `stop` ends, it saves what this replica knows.
    /// `domains` gives the names of the policy's domains.
    pub async fn keep_up<Stop: Future>(
        &self,
        domains: impl Fn() -> Vec<String>,
        stop: impl Fn() -> Stop,
    ) {
        self.0.files.iter().for_each(SavedFiles::remove_claimed);
        let router = Router::new(self.clone(), self.0.clock.clone());
        let adopt = async {
            tokio::select! {
                biased;
                () = self.adopt_unclaimed_debts() => {}
                _ = stop() => {}
            }
        };
        tokio::join!(biased; adopt, self.count_replicas(domains, stop()), router.write_back(stop()));
        self.0.save();
    }

    /// Says whether some primary can run the script.
    pub fn is_reachable(&self) -> bool {
        self.0.reachable.load(Ordering::Relaxed)
    }

    /// Says whether a primary has ever answered this replica, before a restart or since.
    pub fn has_answered(&self) -> bool {
        !self.0.markers.lock().is_empty()
    }

    /// Says whether Redis is really deciding: every primary passes its check, and calls are not
    /// being decided without it for more than a moment.
    pub fn is_up(&self) -> bool {
        let topology = self.topology();
        let round_trip = topology.primaries.iter().map(|it| it.round_trip).max();
        self.is_reachable()
            && topology.primaries.iter().all(|primary| primary.fault.is_none())
            && !self.fallback().is_behind()
            && !self.fallback().episode.is_lasting(round_trip.unwrap_or_default())
    }

    /// Says how many charges wait to be written back.
    pub fn debts(&self) -> usize {
        self.fallback().debt_count()
    }

    /// Tells this Redis from others, and may be part of a file's name.
    pub fn name(&self) -> &str {
        self.0.name.tag()
    }

    pub(super) fn fallback(&self) -> &Fallback {
        &self.0.fallback
    }

    pub(super) fn topology(&self) -> Guard<Arc<Topology>> {
        self.0.topology.load()
    }

    fn set_fleet(&self, fleet: Fleet) {
        if self.fallback().set_fleet(fleet).replicas != fleet.replicas {
            self.0.files.iter().for_each(|files| files.save_replicas(fleet.replicas));
        }
    }

    fn is_primary(&self, node: &Address) -> bool {
        self.topology().primary(node).is_some()
    }

    pub(super) fn owner(&self, key: &Key) -> Result<Address, StoreError> {
        self.topology().layout.node_for(key).cloned().ok_or_else(|| {
            self.doubt_topology();
            StoreError::unavailable("no Redis primary is known for this call")
        })
    }

    /// Gives some key that lies on this node.
    pub(super) fn key_on(&self, node: &Address) -> Option<Key> {
        let (topology, markers) = (self.topology(), self.0.markers.lock());
        let mut keys = markers.iter().map(|markers| markers.keys[0]);
        keys.find(|key| topology.layout.node_for(key) == Some(node))
    }

    /// Asks for a check soon, because a call met a sign that something has changed.
    fn doubt_topology(&self) {
        self.0.stale.notify_one();
    }

    /// Waits until a check has seen this run of the server, so that a loss is known before any call
    /// is sent there. Behind a proxy, a check may never see the same run, so two checks are enough.
    async fn until_checked(&self, node: &Address, run_id: Option<&str>) {
        for _ in 0..2 {
            let checked = self.0.checked.notified();
            if self.topology().primary(node).is_none_or(|it| it.run_id.as_deref() == run_id) {
                return;
            }
            self.doubt_topology();
            checked.await;
        }
    }
}

async fn keep_checking(shared: Weak<Shared>, stale: Arc<Notify>, mut monitor: Monitor) {
    loop {
        tokio::time::sleep(CHECK_GAP).await;
        let _ = tokio::time::timeout(CHECK_EVERY - CHECK_GAP, stale.notified()).await;
        let Some(shared) = shared.upgrade() else { return };
        let _ = shared.check(&mut monitor).await;
    }
}

impl Shared {
    /// Checks Redis, and logs what has changed.
    async fn check(&self, monitor: &mut Monitor) -> Result<(), RedisSetupError> {
        let old = self.topology.load_full();
        let result = monitor.check(self).await;
        let (new, is_unusable) =
            (self.topology.load(), matches!(result, Err(RedisSetupError::Unusable { .. })));
        let was_unusable = self.is_unusable.swap(is_unusable, Ordering::Relaxed);
        let was_reachable = self.reachable.swap(result.is_ok(), Ordering::Relaxed);
        self.checked.notify_waiters();
        match &result {
            Ok(()) => {
                if !was_reachable || old.layout.nodes() != new.layout.nodes() {
                    tracing::info!("using {}", **new);
                }
                for primary in &new.primaries {
                    let had_fault =
                        old.primary(&primary.address).is_some_and(|it| it.fault.is_some());
                    if let (Some(cause), false) = (&primary.fault, had_fault) {
                        tracing::error!("Redis at {} cannot decide: {cause}", primary.address);
                    }
                }
            }
            Err(error) if is_unusable && !was_unusable => tracing::error!("{error}"),
            Err(error) if !is_unusable && was_reachable => {
                tracing::error!("{error}; trying again until it is back")
            }
            Err(_) => {}
        }
        result
    }
}
