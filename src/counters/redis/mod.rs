//! Runs the script in Redis: one Redis, with or without Sentinels, or a Cluster.
//!
//! The redis crate's cluster client resends a command after a dropped connection, which could
//! charge a call twice. So calls are routed here, over the crate's plain connections.

mod connection;
mod heartbeat;
mod node;
mod probe;
mod router;
mod saved;

use std::sync::Arc;

pub use self::router::Router;
use self::saved::SavedFiles;
use super::fallback::{Fallback, Fleet};
use crate::storage::{Redis, RedisSettings, RedisSetupError};

/// The counters in one Redis, with what this replica knows of them. All workers share it.
#[derive(Clone)]
pub struct RedisCounters(Arc<Shared>);

struct Shared {
    redis: Redis,
    fallback: Fallback,
    files: Option<SavedFiles>,
}

impl RedisCounters {
    /// Fails for a mistake that waiting will not mend. A Redis that is merely down is tried
    /// again by a task on the current runtime.
    pub async fn connect(settings: &RedisSettings) -> Result<Self, RedisSetupError> {
        let (redis, monitor) = Redis::new(settings, probe::SCRIPT)?;
        let fallback = Fallback::new(settings, redis.clone());
        let files = settings.data.as_ref().map(|folder| SavedFiles::new(folder, redis.name()));
        let counters = Self(Arc::new(Shared { redis, fallback, files }));
        counters.load()?;
        counters.redis().start_checks(monitor).await?;
        counters.open_streams().await;
        Ok(counters)
    }

    /// Counts replicas, writes usage back, and exchanges charges with the other regions. Once `stop`
    /// ends, it saves what this replica knows. `domains` gives the names of the policy's domains.
    pub async fn keep_up<Stop: Future>(
        &self,
        domains: impl Fn() -> Vec<String>,
        stop: impl Fn() -> Stop,
    ) {
        self.0.files.iter().for_each(SavedFiles::remove_claimed);
        let router = Router::new(self.clone(), self.redis().clock().clone());
        let adopt = async {
            tokio::select! {
                biased;
                () = self.adopt_unclaimed_debts() => {}
                _ = stop() => {}
            }
        };
        // The other regions must also hear of the last write-back.
        let write = self.send_to_peers_until(router.write_back(stop()));
        let (count, read) = (self.count_replicas(domains, stop()), router.follow_peers(stop()));
        tokio::join!(biased; adopt, count, write, read);
        self.save();
    }

    /// Says whether Redis is really deciding: every primary passes its check, and calls are not
    /// being decided without it for more than a moment.
    pub fn is_up(&self) -> bool {
        let topology = self.redis().topology();
        let round_trip = topology.primaries.iter().map(|it| it.round_trip).max();
        self.redis().is_reachable()
            && topology.primaries.iter().all(|primary| primary.fault.is_none())
            && !self.fallback().is_behind()
            && !self.fallback().episode.is_lasting(round_trip.unwrap_or_default())
    }

    /// Says how many charges wait to be written back.
    pub fn debts(&self) -> usize {
        self.fallback().debt_count()
    }

    /// Says how many replicas the heartbeat counts, this one included.
    pub fn replicas(&self) -> u32 {
        self.fallback().fleet().replicas
    }

    pub fn redis(&self) -> &Redis {
        &self.0.redis
    }

    pub(super) fn fallback(&self) -> &Fallback {
        &self.0.fallback
    }

    fn set_fleet(&self, fleet: Fleet) {
        if self.fallback().set_fleet(fleet).replicas != fleet.replicas {
            self.0.files.iter().for_each(|files| files.save_replicas(fleet.replicas));
        }
    }
}
