//! Finds a Redis, with or without Sentinels, or a Cluster, and keeps track of its primaries.

mod aux_connection;
mod dial;
mod dialect;
mod discovery;
mod inspection;
mod losses;
mod monitor;
mod regions;
mod scan;
mod seeds;
mod sentinel;
mod server_time;
mod settings;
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
use redis::InfoDict;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub use self::{
    aux_connection::AuxConnection,
    dial::{Address, Dialer, Network, address_seen_from, failure},
    dialect::{Batching, Dialect, RunOptions, Script, ScriptCommands},
    discovery::RedisSetupError,
    inspection::{Inspector, NodeFacts, Persistence},
    losses::Loss,
    regions::{CUT_OFF_AFTER, CutOff, Peer, PeerProgress, PerPeer, Regions},
    scan::KeyScan,
    server_time::ServerTime,
    settings::RedisSettings,
};
use self::{
    dial::Connections, discovery::Discovery, losses::Markers, monitor::Monitor, topology::Topology,
};
use super::{Clock, Key, StoreError};
use crate::limit::Millis;

/// How often Redis is checked.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The least time between two checks, however many calls fail.
pub const CHECK_GAP: Duration = Duration::from_millis(100);
/// However long calls may wait, a check gives up on a silent node by then, to see if it has a
/// successor.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Knows how to connect to Redis, and which node serves which key. All threads share it.
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    key_prefix: String,
    name: Key,
    /// Tells this replica from the others in Redis.
    replica_name: Mutex<String>,
    clock: Clock,
    time: ServerTime,
    script: ScriptCommands,
    topology: ArcSwap<Topology>,
    markers: Mutex<Vec<Markers>>,
    reachable: AtomicBool,
    /// The last check found a fault that waiting will not mend.
    is_unusable: AtomicBool,
    /// Redis has lost data, and some of it may not be put back yet.
    is_recovering: AtomicBool,
    /// Whoever notifies this gets a check soon.
    stale: Arc<Notify>,
    /// This is notified at the end of each check.
    checked: Notify,
    /// Why the last check has failed.
    failure: Mutex<Option<String>>,
    regions: Option<Regions>,
    /// This Redis is another region's.
    is_peers: bool,
}

/// What a replica must remember across its restart, to find out whether Redis lost data meanwhile.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    markers: Vec<Markers>,
    losses: Vec<Loss>,
    checked_at: Millis,
}

impl Redis {
    /// Reads the settings. Nothing is known of the servers until [`Self::start_checks`] is called.
    pub fn new(flags: &RedisSettings, script: Script) -> Result<(Self, Monitor), RedisSetupError> {
        Self::open(flags, script, false)
    }

    fn open(
        flags: &RedisSettings,
        script: Script,
        is_peers: bool,
    ) -> Result<(Self, Monitor), RedisSetupError> {
        let (dialer, seeds) = Dialer::new(flags)?;
        let (database, prefix) = (dialer.database().to_string(), flags.redis_prefix.as_deref());
        let name = Key::new(seeds.iter().map(|it| &**it).chain([&*database]).chain(prefix));
        let checking = dialer.with_timeout_of_at_most(CHECK_TIMEOUT);
        let discovery = Discovery::new(seeds, &checking, flags);
        let monitor = Monitor::new(discovery, Connections::new(checking), flags.redis_sharded);
        // A brace would begin the key's hash tag, and so choose its node.
        let key_prefix = prefix.unwrap_or_default().replace('{', "%7B");
        let shared = Shared {
            dialer,
            script: ScriptCommands::new(script, &key_prefix),
            key_prefix,
            name,
            replica_name: Mutex::new(format!("{:032x}", fastrand::u128(..))),
            clock: flags.clock.clone(),
            time: ServerTime::new(flags.clock.local_time()),
            topology: ArcSwap::default(),
            markers: Mutex::default(),
            // It starts as true, so that a first failure is logged as a change.
            reachable: AtomicBool::new(true),
            // It starts as true, so that such a fault at the start is only returned, and not also
            // logged.
            is_unusable: AtomicBool::new(true),
            is_recovering: AtomicBool::new(false),
            stale: Arc::default(),
            checked: Notify::new(),
            failure: Mutex::default(),
            regions: Regions::new(flags, script)?,
            is_peers,
        };
        Ok((Self(Arc::new(shared)), monitor))
    }

    /// Checks Redis now, and goes on doing so in a task on the current runtime. This fails only for
    /// a mistake that waiting will not mend.
    pub async fn start_checks(&self, mut monitor: Monitor) -> Result<(), RedisSetupError> {
        match self.0.check(&mut monitor).await {
            Ok(()) | Err(RedisSetupError::Unreachable(_)) => {}
            Err(error) => return Err(error),
        }
        self.check_in_background(monitor);
        Ok(())
    }

    fn check_in_background(&self, monitor: Monitor) {
        tokio::spawn(keep_checking(Arc::downgrade(&self.0), Arc::clone(&self.0.stale), monitor));
    }

    /// Gives this region and the others, if there are any.
    pub fn regions(&self) -> Option<&Regions> {
        self.0.regions.as_ref()
    }

    /// Gives this region's name, if there are others.
    pub fn region(&self) -> Option<&str> {
        self.regions().map(|regions| &*regions.name)
    }

    pub fn peers(&self) -> &[Peer] {
        self.regions().map_or(&[], |regions| &regions.peers)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let topology = self.topology();
        let losses = if self.is_recovering() { topology.losses.clone() } else { Vec::new() };
        Checkpoint {
            markers: self.0.markers.lock().clone(),
            losses,
            checked_at: topology.checked_at,
        }
    }

    /// Goes on as the stopped replica that had this name and left this checkpoint.
    pub fn resume(&self, replica_name: String, checkpoint: Checkpoint) {
        let Checkpoint { markers, losses, checked_at } = checkpoint;
        (*self.0.replica_name.lock(), *self.0.markers.lock()) = (replica_name, markers);
        self.0.is_recovering.store(!losses.is_empty(), Ordering::Relaxed);
        self.0.topology.store(Topology { losses, checked_at, ..Topology::default() }.into());
    }

    /// Says whether some primary can run the script.
    pub fn is_reachable(&self) -> bool {
        self.0.reachable.load(Ordering::Relaxed)
    }

    /// Says whether a primary has ever answered this replica, before a restart or since.
    pub fn has_answered(&self) -> bool {
        !self.0.markers.lock().is_empty()
    }

    /// Says whether a loss of data has been found since [`Self::end_recovery`] was last called.
    pub fn is_recovering(&self) -> bool {
        self.0.is_recovering.load(Ordering::Relaxed)
    }

    pub fn end_recovery(&self) {
        self.0.is_recovering.store(false, Ordering::Relaxed);
    }

    /// Tells this Redis from others, and may be part of a file's name.
    pub fn name(&self) -> &str {
        self.0.name.tag()
    }

    pub fn replica_name(&self) -> String {
        self.0.replica_name.lock().clone()
    }

    pub fn dialer(&self) -> &Dialer {
        &self.0.dialer
    }

    pub fn script(&self) -> &ScriptCommands {
        &self.0.script
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub fn time(&self) -> &ServerTime {
        &self.0.time
    }

    pub fn topology(&self) -> Guard<Arc<Topology>> {
        self.0.topology.load()
    }

    pub fn is_primary(&self, node: &Address) -> bool {
        self.topology().primary(node).is_some()
    }

    pub fn owner(&self, key: &Key) -> Result<Address, StoreError> {
        self.topology().layout.node_for(key).cloned().ok_or_else(|| {
            self.doubt_topology();
            StoreError::unavailable("no Redis primary is known for this call")
        })
    }

    /// Gives some key that lies on this node.
    pub fn key_on(&self, node: &Address) -> Option<Key> {
        let (topology, markers) = (self.topology(), self.0.markers.lock());
        let mut keys = markers.iter().map(|markers| markers.keys[0]);
        keys.find(|key| topology.layout.node_for(key) == Some(node))
    }

    /// Asks for a check soon, because a call met a sign that something has changed.
    pub fn doubt_topology(&self) {
        self.0.stale.notify_one();
    }

    /// Waits until a check has seen the server that gave this `INFO`, so that a loss is known before
    /// any call is sent there. Fails if the checks do.
    pub async fn until_checked(&self, node: &Address, info: &InfoDict) -> Result<(), StoreError> {
        let run_id = info.get::<String>("run_id");
        let was_promoted = info.get::<i64>("second_repl_offset").is_some_and(|it| it != -1);
        let is_known = || match self.topology().primary(node) {
            Some(primary) => primary.run_id == run_id,
            // A node that is being given its first slots has lost nothing.
            None => !was_promoted,
        };
        // The first check may have begun before the server did.
        for _ in 0..2 {
            let checked = self.0.checked.notified();
            if is_known() {
                return Ok(());
            }
            self.doubt_topology();
            checked.await;
        }
        // Behind a proxy, a check may never see the same server, so it is enough that one passes.
        if self.is_reachable() || is_known() {
            return Ok(());
        }
        Err(StoreError::unavailable(format_args!("Redis at {node} is new, and cannot be checked")))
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
        *self.failure.lock() = result.as_ref().err().map(RedisSetupError::to_string);
        match &result {
            // The log tells of another region when it is cut off.
            _ if self.is_peers => {}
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
