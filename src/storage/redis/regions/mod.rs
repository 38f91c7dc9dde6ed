//! Knows the other regions, which are called *peers*: how to reach their Redis, and how far this
//! region has heard from each.
//!
//! A region reads what concerns it from its peers' Redis, and never waits for them in a call. One
//! replica at a time does so for each peer, and `lead` chooses which.

mod lead;
mod per_peer;
mod settings;

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::per_peer::PerPeer;
use super::{AuxConnection, Redis};
use crate::{limit::Millis, storage::Key};

/// A peer is cut off once its charges have not been heard for this long.
pub const CUT_OFF_AFTER: Millis = 2_000;

/// This region, and its peers in the order of their names.
pub struct Regions {
    pub name: Arc<str>,
    pub peers: Vec<Peer>,
}

/// Describes a time in which some peer cannot be heard.
#[derive(Default)]
pub struct CutOff {
    /// When all peers were last heard.
    pub since: Millis,
    /// How many regions share the limits, this one included.
    pub regions: usize,
}

impl Regions {
    /// Connects to the keys that regions keep for each other, in this region's Redis or a peer's.
    pub fn connection(redis: &Redis) -> AuxConnection {
        AuxConnection::new(redis, Key::new(["regions"]))
    }

    /// Gives None unless some peer is cut off. One that has never been heard has no part in the
    /// limits yet.
    pub fn cut_off(&self, now: Millis) -> Option<CutOff> {
        let unheard = self.peers.iter().filter(|peer| peer.is_cut_off(now));
        Some(CutOff {
            since: unheard.map(|peer| peer.heard_at()).min()?,
            regions: 1 + self.peers.iter().filter(|peer| peer.heard_at() > 0).count(),
        })
    }
}

impl Redis {
    /// Names the peers that are cut off, or have never been heard.
    pub fn missing_regions(&self) -> Vec<&str> {
        let missing = self.peers().iter().filter(|peer| !peer.is_heard(self.time().now()));
        missing.map(|peer| &*peer.name).collect()
    }
}

/// Another region. All threads share it.
#[derive(Clone)]
pub struct Peer(Arc<PeerState>);

pub struct PeerState {
    pub name: Arc<str>,
    /// This stands for the name in the counters' keys.
    pub number: u64,
    pub redis: Redis,
    pub progress: Mutex<PeerProgress>,
    /// This replica is the one that reads from the peer.
    leads: watch::Sender<bool>,
}

/// How far this region has read from a peer. It is kept in this region's Redis, as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerProgress {
    /// When all of the peer's charges had last been applied, by this region's clock, or 0.
    pub heard_at: Millis,
    /// How long its latest charges took to get here.
    pub lag: Millis,
    /// The ID of the last entry of its stream that has been applied.
    pub cursor: (Millis, u64),
    /// The last commit of its directory that has been merged.
    pub directory_head: Option<String>,
    /// What it counted before it sent its charges here has been copied.
    pub has_joined: bool,
    /// Why its charges cannot be read or applied.
    pub fault: Option<String>,
    /// Why its directory cannot be merged.
    pub directory_fault: Option<String>,
}

impl Deref for Peer {
    type Target = PeerState;

    fn deref(&self) -> &PeerState {
        &self.0
    }
}

impl PeerState {
    pub fn heard_at(&self) -> Millis {
        self.progress.lock().heard_at
    }

    pub fn is_heard(&self, now: Millis) -> bool {
        now <= self.heard_at() + CUT_OFF_AFTER
    }

    pub fn is_cut_off(&self, now: Millis) -> bool {
        self.heard_at() > 0 && !self.is_heard(now)
    }

    /// Says how far this region is behind the peer's charges, unless it has never heard any.
    pub fn lag(&self, now: Millis) -> Option<Millis> {
        let PeerProgress { heard_at, lag, .. } = *self.progress.lock();
        (heard_at > 0).then(|| if self.is_heard(now) { lag } else { now - heard_at })
    }

    /// Says why the peer is not heard, if that is known.
    pub fn fault(&self) -> Option<String> {
        self.redis.0.failure.lock().clone().or_else(|| self.progress.lock().fault.clone())
    }

    /// Runs `work` afresh each time that this replica takes the lead, and cancels it when the lead
    /// is lost.
    pub async fn while_leading<Work: Future>(&self, mut work: impl FnMut() -> Work) {
        let mut leads = self.leads.subscribe();
        while leads.wait_for(|&leads| leads).await.is_ok() {
            let work_and_idle = async {
                work().await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = leads.wait_for(|&leads| !leads) => {}
                () = work_and_idle => {}
            }
        }
    }
}
