//! What is known of Redis: which primary serves which key, and how each was when last checked.

use std::{fmt, ops::RangeInclusive, time::Duration};

use itertools::Itertools;

use super::{
    dial::Address,
    dialect::{Batching, Dialect},
    losses::Loss,
};
use crate::{
    limit::Millis,
    storage::{Key, key::CLUSTER_SLOTS},
};

pub type Slots = RangeInclusive<u16>;

/// Which node serves which slots.
#[derive(Clone, Default, PartialEq)]
pub struct Layout {
    /// Each range of slots with its node, sorted.
    ranges: Vec<(Slots, Address)>,
    pub is_cluster: bool,
}

impl Layout {
    pub fn single(node: Address) -> Self {
        Self { ranges: vec![(0..=CLUSTER_SLOTS - 1, node)], is_cluster: false }
    }

    pub fn cluster(mut ranges: Vec<(Slots, Address)>) -> Self {
        ranges.sort_unstable_by_key(|(slots, _)| *slots.start());
        Self { ranges, is_cluster: true }
    }

    pub fn nodes(&self) -> Vec<Address> {
        self.ranges.iter().map(|(_, node)| node.clone()).sorted().dedup().collect()
    }

    pub fn slots_of(&self, node: &Address) -> Vec<Slots> {
        self.ranges.iter().filter(|(_, owner)| owner == node).map(|it| it.0.clone()).collect()
    }

    pub fn node_for(&self, key: &Key) -> Option<&Address> {
        self.node_of_slot(if self.is_cluster { key.slot() } else { 0 })
    }

    pub fn node_of_slot(&self, slot: u16) -> Option<&Address> {
        let place = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        let (slots, node) = self.ranges.get(place)?;
        slots.contains(&slot).then_some(node)
    }
}

#[derive(Clone)]
pub struct Primary {
    pub address: Address,
    /// Redis's name for one run of the server, which a restart changes.
    pub run_id: Option<String>,
    /// This is None until the script has run on this server.
    pub dialect: Option<Dialect>,
    /// Why it failed its last check.
    pub fault: Option<String>,
    /// The quickest of its last answers to a check.
    pub round_trip: Duration,
    /// The time of the last check that found that it had lost data, or 0.
    pub replaced_at: Millis,
}

impl Primary {
    pub fn new(address: Address) -> Self {
        let round_trip = Duration::ZERO;
        Self { address, run_id: None, dialect: None, fault: None, round_trip, replaced_at: 0 }
    }
}

/// All that the last check has found. It has no primaries until Redis has first been reached.
#[derive(Default)]
pub struct Topology {
    pub layout: Layout,
    pub primaries: Vec<Primary>,
    pub dialect: Dialect,
    /// When the primaries were last checked. No two checks have the same time.
    pub checked_at: Millis,
    /// The latest losses of data, oldest first.
    pub losses: Vec<Loss>,
}

impl Topology {
    pub fn primary(&self, address: &Address) -> Option<&Primary> {
        self.primaries.iter().find(|primary| primary.address == *address)
    }

    /// Says whether one run of the script is unable to reach the keys of several slots.
    pub fn is_sharded(&self) -> bool {
        self.dialect.batching != Batching::Any
    }

    pub fn kind(&self) -> &'static str {
        match (self.layout.is_cluster, self.is_sharded()) {
            (true, _) => "Redis Cluster",
            (false, true) => "sharded Redis",
            (false, false) => "Redis",
        }
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let article = if self.is_sharded() { "a " } else { "" };
        write!(f, "{article}{} at {}", self.kind(), self.layout.nodes().iter().join(", "))?;
        if self.dialect.batching == Batching::BySlot {
            write!(f, ", one slot at a time")?;
        }
        Ok(())
    }
}
