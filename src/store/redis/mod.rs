//! One Redis, with or without Sentinels, or a Cluster.
//!
//! The redis crate's cluster client resends a command after a dropped connection, which could
//! charge a call twice. So calls are routed here, over the crate's plain connections.

mod dial;
mod discovery;
mod heartbeat;
mod node;
mod router;
mod settings;
mod side;
mod topology;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use tokio::sync::Notify;

use self::{
    dial::{Address, Dialer},
    discovery::Discovery,
    topology::Topology,
};
pub use self::{discovery::RedisSetupError, router::Router, settings::RedisSettings, side::Side};
use super::{Key, StoreError, fallback::Fallback};

/// How often Redis is asked for its layout, which also shows whether it is up.
const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// The least time between two such questions, however many calls fail.
const REFRESH_GAP: Duration = Duration::from_millis(100);

/// What the workers share: how to connect, and which node serves which key.
#[derive(Clone)]
pub struct Redis(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    key_prefix: String,
    name: Key,
    fallback: Fallback,
    topology: ArcSwapOption<Topology>,
    reachable: AtomicBool,
    stale: Arc<Notify>,
}

impl Redis {
    /// Fails for a mistake that waiting will not mend. A Redis that is merely down is sought
    /// again by a task on the current runtime.
    pub async fn connect(flags: &RedisSettings) -> Result<Self, RedisSetupError> {
        let (dialer, seeds) = Dialer::new(flags)?;
        let (database, prefix) = (dialer.database().to_string(), flags.redis_prefix.as_deref());
        let name = Key::new(seeds.iter().map(|it| &**it).chain([&*database]).chain(prefix));
        let mut discovery = Discovery::new(seeds, &dialer, flags);
        let stale = Arc::new(Notify::new());
        let shared = Arc::new(Shared {
            dialer,
            // A brace would begin the key's hash tag, and so choose its node.
            key_prefix: flags.redis_prefix.as_deref().unwrap_or_default().replace('{', "%7B"),
            name,
            fallback: Fallback::new(flags.max_bytes).map_err(RedisSetupError::Fallback)?,
            topology: ArcSwapOption::empty(),
            // So that a first failure is logged as a change.
            reachable: AtomicBool::new(true),
            stale: Arc::clone(&stale),
        });
        match discovery.ask(&shared.dialer).await {
            Err(error) if !matches!(error, RedisSetupError::Unreachable(_)) => return Err(error),
            found => shared.record(found),
        }

        let watched = Arc::downgrade(&shared);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(REFRESH_GAP).await;
                let _ = tokio::time::timeout(REFRESH_EVERY, stale.notified()).await;
                let Some(shared) = watched.upgrade() else { return };
                shared.record(discovery.ask(&shared.dialer).await);
            }
        });
        Ok(Self(shared))
    }

    pub fn is_reachable(&self) -> bool {
        self.0.reachable.load(Ordering::Relaxed)
    }

    pub fn is_cluster(&self) -> bool {
        self.0.topology.load().as_ref().is_some_and(|topology| topology.is_cluster())
    }

    /// Tells this Redis from others, and may be part of a file's name.
    pub fn name(&self) -> &str {
        self.0.name.tag()
    }

    pub(super) fn fallback(&self) -> &Fallback {
        &self.0.fallback
    }

    fn is_primary(&self, node: &Address) -> bool {
        self.0.topology.load().as_ref().is_some_and(|topology| topology.nodes().contains(node))
    }

    pub(super) fn owner(&self, key: &Key) -> Result<Address, StoreError> {
        let node = self.0.topology.load().as_ref().and_then(|it| it.node_for(key).cloned());
        node.ok_or_else(|| {
            self.doubt_topology();
            StoreError::unavailable("no Redis primary is known for this call")
        })
    }

    /// Asks for the layout soon, because a call met a sign that it has changed.
    fn doubt_topology(&self) {
        self.0.stale.notify_one();
    }
}

impl Shared {
    fn record(&self, found: Result<Topology, RedisSetupError>) {
        let was_reachable = self.reachable.swap(found.is_ok(), Ordering::Relaxed);
        match found {
            Ok(topology) => {
                let known = self.topology.load();
                if !was_reachable
                    || known.as_ref().is_none_or(|old| old.nodes() != topology.nodes())
                {
                    tracing::info!("using {topology}");
                }
                self.topology.store(Some(Arc::new(topology)));
            }
            Err(error) if was_reachable => {
                tracing::error!("{error}; trying again until it is back")
            }
            Err(_) => {}
        }
    }
}
