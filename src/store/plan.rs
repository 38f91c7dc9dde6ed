//! What is asked of a store, and what it answers. Plain data, with no tiers or endpoints in it.

use super::Key;
use crate::limit::{CounterId, Limit, Millis};

/// The most counters that one call may touch.
pub const MAX_COUNTERS: usize = 256;

#[derive(Clone, Debug)]
pub struct Plan {
    pub action: Action,
    /// No counter twice. On a Cluster, those in the slot of the first are charged before the
    /// others, so the client's own come first.
    pub counters: Vec<Counter>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Charges every counter if all have room, and otherwise none.
    Charge,
    /// Answers as `Charge` would, and changes nothing.
    Look,
    /// Returns the amounts, newest usage first and never beyond what was used.
    Refund,
    /// Undoes the charge of these counters that had this outcome.
    GiveBack(Box<Outcome>),
}

#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub key: Key,
    pub id: CounterId,
    pub limit: Limit,
    pub amount: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The store's time.
    pub now: Millis,
    /// One for each counter, in order.
    pub readings: Vec<Reading>,
}

impl Outcome {
    pub fn fits(&self) -> bool {
        self.readings.iter().all(|reading| reading.fit == Fit::Now)
    }
}

/// A counter as the call left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub used: u64,
    /// How long until nothing is used.
    pub full_in: Millis,
    pub fit: Fit,
}

/// When the amount fits, ordered from soonest to never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Now,
    After(Millis),
    Never,
}
