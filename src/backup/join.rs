//! Copies what a peer had counted before it began to send its charges to this region, so that a
//! region can join a running system, or recover after its Redis has lost data.
//!
//! It is a restore that reads from the peer in place of a file.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::StoreParts;
use crate::{
    counters::{Backend, CounterScan, RedisCounters, StreamStart},
    limit::CounterId,
    storage::{Peer, StoreError},
    webhooks::Outbox,
};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl StoreParts {
    /// Joins each peer that needs it, when this replica has the lead. `regional` gives the counters of which
    /// each region has its own.
    pub async fn join_peers(&self, regional: impl Fn() -> Vec<CounterId>) -> Infallible {
        if let Backend::Redis(counters) = &self.backend {
            let regional = &regional;
            let join = move |peer| self.join_when_ready(counters, peer, regional);
            let peers = counters.redis().peers().iter();
            join_all(peers.map(|peer| peer.while_leading(move || join(peer)))).await;
        }
        std::future::pending().await
    }

    async fn join_when_ready(
        &self,
        counters: &RedisCounters,
        peer: &Peer,
        regional: &impl Fn() -> Vec<CounterId>,
    ) {
        let redis = counters.redis();
        loop {
            // The larger of two counts stands. A charge that was copied and only then applied would
            // count twice, so all that waits must be applied first.
            let now = redis.time().now();
            let is_caught_up =
                peer.is_heard(now) && redis.peers().iter().all(|it| !it.is_cut_off(now));
            let has_joined = peer.progress.lock().has_joined;
            if !has_joined
                && is_caught_up
                && self.check_is_whole().is_ok()
                && let Err(error) = self.join(counters, peer, &regional()).await
            {
                tracing::warn!("region {} is not joined yet: {error}", peer.name);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn join(
        &self,
        counters: &RedisCounters,
        peer: &Peer,
        regional: &[CounterId],
    ) -> Result<(), StoreError> {
        if counters.start_of_stream(peer).await? == StreamStart::Late {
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
                self.counters.merge(page).await?;
            }
            tracing::info!(keys, "copied the counters of region {}", peer.name);
        }
        peer.progress.lock().has_joined = true;
        counters.use_up_start_of_stream(peer).await
    }
}
