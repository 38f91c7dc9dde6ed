//! Copies a peer's counters where its stream cannot tell of them. That is so when this region joins
//! a running system, returns to one, or has lost data.
//!
//! It is a restore that reads from the peer in place of a file.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::StoreParts;
use crate::{
    counters::{Backend, CounterScan, Stream, StreamStart},
    limit::CounterId,
    storage::{Peer, Redis, StoreError},
    telemetry::logs::Throttle,
    webhooks::Outbox,
};

const CHECK_EVERY: Duration = Duration::from_millis(500);

impl StoreParts {
    /// Joins each peer that needs it, when this replica has the lead. `regional` lists the counters
    /// that are not global.
    pub async fn join_peers(&self, regional: impl Fn() -> Vec<CounterId>) -> Infallible {
        if let Backend::Redis(counters) = &self.backend {
            let (redis, regional) = (counters.redis(), &regional);
            let stay_joined = move |peer| self.stay_joined(redis, peer, regional);
            let peers = redis.peers().iter();
            join_all(peers.map(|peer| peer.while_leading(move || stay_joined(peer)))).await;
        }
        std::future::pending().await
    }

    async fn stay_joined(&self, redis: &Redis, peer: &Peer, regional: impl Fn() -> Vec<CounterId>) {
        static WARNING: Throttle = Throttle::new();
        let mut stream = Stream::from_peer(redis, peer);
        loop {
            // The larger of two counts stands. A charge that was copied and only then applied would
            // count twice, so all that waits must be applied first.
            let now = redis.time().now();
            let is_caught_up =
                peer.is_heard(now) && redis.peers().iter().all(|it| !it.is_cut_off(now));
            if is_caught_up
                && self.check_is_whole().is_ok()
                && let Err(error) = self.join_if_needed(&mut stream, peer, &regional).await
                && !peer.progress.lock().has_joined
                && WARNING.is_due()
            {
                tracing::warn!("region {} is not joined yet: {error}", peer.name);
            }
            sleep(CHECK_EVERY).await;
        }
    }

    async fn join_if_needed(
        &self,
        stream: &mut Stream,
        peer: &Peer,
        regional: impl Fn() -> Vec<CounterId>,
    ) -> Result<(), StoreError> {
        let start = stream.start().await?;
        if peer.progress.lock().has_joined {
            // The copy is left to the next check, so that the peer can first send what it has kept.
            peer.progress.lock().has_joined = start != StreamStart::Late;
            return Ok(());
        }
        if start != StreamStart::Empty {
            self.copy_counters(peer, &regional()).await?;
        }
        stream.set_start(StreamStart::Joined, true).await?;
        peer.progress.lock().has_joined = true;
        Ok(())
    }

    async fn copy_counters(&self, peer: &Peer, regional: &[CounterId]) -> Result<(), StoreError> {
        let (mut outbox, mut topics) =
            (self.outbox.another(), Outbox::in_redis(&peer.redis).scan_topics());
        while let Some(page) = topics.next_page().await? {
            outbox.merge(page, Vec::new()).await?;
        }
        let (mut scan, mut keys) = (CounterScan::of(&peer.redis)?, 0);
        while let Some(page) = scan.next_page().await? {
            let page = page.into_iter().filter_map(|it| it.for_another_region(regional));
            let page: Vec<_> = page.collect();
            keys += page.len();
            self.check_is_whole()?;
            self.counters.merge(page).await?;
        }
        tracing::info!(keys, "copied the counters of region {}", peer.name);
        Ok(())
    }
}
