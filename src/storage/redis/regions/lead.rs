//! Chooses the replica that reads from each peer, and shares its progress with the others.
//!
//! `:lead:PEER` names that replica for as long as it renews the key, and `:progress:PEER` has its
//! [`PeerProgress`]. Two replicas may both lead for a moment, so all that a leader does must be safe
//! to repeat.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use metrics::gauge;
use redis::pipe;
use tokio::time::{sleep, timeout};

use super::{Peer, PeerProgress, Regions};
use crate::{
    limit::Millis,
    storage::{
        Redis, StoreError,
        redis::{AuxConnection, Loss},
    },
};

const RENEW_EVERY: Duration = Duration::from_millis(200);
/// Another replica takes over this long after the leader was killed. With two trips to a distant
/// peer, that must be over before the peer counts as cut off.
const LEAD_LENGTH: Millis = 600;
/// A peer's progress is forgotten this long after the last replica has stopped naming it.
const PROGRESS_LIFETIME: Millis = 400 * 86_400_000;
/// A failover loses less than this. The replicas' copies mend that better than a peer's counters.
const LARGE_LOSS: Millis = 60_000;
/// Whichever replica leads in this time after a loss notes it in the progress.
const NEW_LOSS_TIME: Millis = 30_000;

impl Redis {
    /// Takes this replica's turns at reading from the peers. Once `stop` ends, it hands them on.
    pub async fn share_lead(&self, stop: impl Future) {
        let mut leads: Vec<Lead> = self.peers().iter().map(|peer| Lead::new(self, peer)).collect();
        tokio::select! {
            biased;
            _ = stop => {}
            _ = join_all(leads.iter_mut().map(Lead::keep_up)) => {}
        }
        let resign = join_all(leads.iter_mut().map(|lead| lead.renew(false)));
        let _ = timeout(RENEW_EVERY, resign).await;
    }
}

/// This replica's claim to read from one peer.
struct Lead {
    peer: Peer,
    connection: AuxConnection,
    replica: String,
}

impl Lead {
    fn new(own: &Redis, peer: &Peer) -> Self {
        let (connection, replica) = (Regions::connection(own), own.replica_name());
        Self { peer: peer.clone(), connection, replica }
    }

    async fn keep_up(&mut self) -> Infallible {
        let mut was_cut_off = false;
        loop {
            // A replica that cannot reach the peer, or has yet to, leaves it to one that can.
            let can_read = self.peer.redis.is_reachable() && self.peer.redis.has_answered();
            if self.renew(can_read).await.is_err() {
                self.peer.leads.send_replace(false);
            }
            was_cut_off = self.report(was_cut_off);
            sleep(RENEW_EVERY).await;
        }
    }

    async fn renew(&mut self, wants_lead: bool) -> Result<(), StoreError> {
        let Self { peer, connection, replica } = self;
        let [lead, progress] =
            ["lead", "progress"].map(|name| connection.key(&format!(":{name}:{}", peer.name)));
        let mut read = pipe();
        if wants_lead {
            read.cmd("SET").arg(&lead).arg(&*replica).arg("NX").arg("PX").arg(LEAD_LENGTH).ignore();
        }
        let (leader, stored): (Option<String>, Option<String>) =
            connection.ask(read.get(&lead).get(&progress)).await?;
        let is_leader = leader.as_ref() == Some(replica);
        let stored = stored.and_then(|text| serde_json::from_str::<PeerProgress>(&text).ok());
        // A follower adopts the stored progress, unless Redis has lost the latest of it.
        if let Some(stored) = stored.filter(|it| it.heard_at >= peer.heard_at())
            && !*peer.leads.borrow()
        {
            *peer.progress.lock() = stored;
        }
        if peer.progress.lock().has_joined && has_lost_much(connection.redis()) {
            // The replicas put back only what they have copies of. The peer has the rest.
            let progress = &mut *peer.progress.lock();
            (progress.has_joined, progress.directory_head) = (false, None);
        }
        peer.leads.send_replace(is_leader && wants_lead);
        if !is_leader {
            return Ok(());
        }
        let text = serde_json::to_string(&*peer.progress.lock()).expect("progress can be JSON");
        let mut write = pipe();
        write.cmd("SET").arg(&progress).arg(text).arg("PX").arg(PROGRESS_LIFETIME);
        write.pexpire(&lead, if wants_lead { LEAD_LENGTH as i64 } else { 0 });
        connection.go_on(&write).await
    }

    /// Sets the peer's metrics, and logs a change. Returns whether the peer is cut off.
    fn report(&self, was_cut_off: bool) -> bool {
        let (peer, now) = (&self.peer, self.connection.redis().time().now());
        let labels = [("peer", peer.name.to_string())];
        gauge!("weir_region_up", &labels).set(u8::from(peer.is_heard(now)));
        gauge!("weir_region_lag_seconds", &labels)
            .set(Duration::from_millis(peer.lag(now).unwrap_or(0)));
        let is_cut_off = peer.is_cut_off(now);
        match (was_cut_off, is_cut_off) {
            (false, true) => tracing::warn!(
                cause = peer.fault(),
                "region {} is cut off; holding global limits to this region's share",
                peer.name
            ),
            (true, false) => tracing::warn!("region {} is heard again", peer.name),
            _ => {}
        }
        is_cut_off
    }
}

/// Says whether a large loss of this region's Redis has just been found.
fn has_lost_much(redis: &Redis) -> bool {
    let is_large = |loss: &Loss| loss.survived_until + LARGE_LOSS < loss.found_at;
    let is_new = |loss: &Loss| redis.time().now() < loss.found_at + NEW_LOSS_TIME;
    redis.topology().losses.iter().any(|loss| is_large(loss) && is_new(loss))
}
