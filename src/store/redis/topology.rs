//! Which primary serves which key.

use std::{fmt, ops::RangeInclusive};

use itertools::Itertools;

use super::dial::Address;
use crate::store::Key;

pub struct Topology {
    /// Sorted.
    nodes: Vec<Address>,
    /// Each run of slots with its node, sorted. None for one Redis.
    slots: Option<Vec<(RangeInclusive<u16>, Address)>>,
}

impl Topology {
    pub fn single(node: Address) -> Self {
        Self { nodes: vec![node], slots: None }
    }

    pub fn cluster(mut slots: Vec<(RangeInclusive<u16>, Address)>) -> Self {
        slots.sort_unstable_by_key(|(run, _)| *run.start());
        let nodes = slots.iter().map(|(_, node)| node.clone()).sorted().dedup().collect();
        Self { nodes, slots: Some(slots) }
    }

    pub fn nodes(&self) -> &[Address] {
        &self.nodes
    }

    pub fn is_cluster(&self) -> bool {
        self.slots.is_some()
    }

    pub fn node_for(&self, key: &Key) -> Option<&Address> {
        let Some(slots) = &self.slots else { return self.nodes.first() };
        let slot = key.slot();
        let (run, node) = slots.get(slots.partition_point(|(run, _)| *run.end() < slot))?;
        run.contains(&slot).then_some(node)
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_cluster() { "a Redis Cluster" } else { "Redis" };
        write!(f, "{kind} at {}", self.nodes.iter().join(", "))
    }
}
