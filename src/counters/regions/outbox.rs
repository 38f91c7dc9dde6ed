//! Holds what this replica has yet to append to each peer's stream.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    counters::{
        Outcome, Plan, RedisCounters,
        debts::{Debt, Debts},
    },
    limit::Millis,
    storage::{Peer, Redis, RedisSettings},
};

/// What a peer has yet to read.
#[derive(Clone, Copy, Default)]
pub struct PeerBacklog {
    /// How long the oldest entry of its stream has waited.
    pub age: Millis,
    /// How much has been appended since the peer last kept up.
    pub bytes: u64,
    /// The stream takes no more, so further charges wait in the replicas.
    pub is_full: bool,
}

pub struct Outbox {
    pub peer: Peer,
    pub debts: Debts,
    pub has_work: Notify,
    pub backlog: Mutex<PeerBacklog>,
}

/// There is one outbox for each peer.
pub struct Outboxes {
    pub(super) each: Vec<Outbox>,
    pub(super) max_stream_bytes: Option<u64>,
}

impl Outboxes {
    pub fn new(redis: &Redis, settings: &RedisSettings) -> Self {
        let outbox = |peer: &Peer| Outbox {
            peer: peer.clone(),
            debts: Debts::new(Some(Arc::clone(&peer.name)), settings.max_debt_bytes),
            has_work: Notify::new(),
            backlog: Mutex::default(),
        };
        let each = redis.peers().iter().map(outbox).collect();
        Self { each, max_stream_bytes: settings.max_stream_bytes }
    }

    /// Notes what a plan has changed in this region's Redis, unless it came from another region.
    pub fn add(&self, plan: &Plan, outcome: &Outcome) {
        if self.each.is_empty() || plan.origin.is_some() {
            return;
        }
        let places = 0..plan.counters.len();
        let debts = places.filter_map(|place| Debt::for_peers(plan, outcome, place)).collect_vec();
        if debts.is_empty() {
            return;
        }
        for (outbox, debts) in self.each.iter().zip(itertools::repeat_n(debts, self.each.len())) {
            outbox.debts.add(debts, plan.idempotency_key.clone(), |_| u64::MAX);
            outbox.has_work.notify_one();
        }
    }

    pub fn by_peer(&self) -> impl Iterator<Item = (&str, &Debts)> {
        self.each.iter().map(|outbox| (&*outbox.peer.name, &outbox.debts))
    }

    pub fn count(&self) -> usize {
        self.each.iter().map(|outbox| outbox.debts.count()).sum()
    }
}

impl RedisCounters {
    /// Lists the peers, each with what it has yet to read from this region.
    pub fn backlogs(&self) -> impl Iterator<Item = (&Peer, PeerBacklog)> {
        self.fallback().outboxes.each.iter().map(|outbox| (&outbox.peer, *outbox.backlog.lock()))
    }
}
