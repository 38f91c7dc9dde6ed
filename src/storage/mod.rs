//! Connects to the places where Weir keeps data: Redis, and SQLite files in the data folder.
//!
//! Settings come in, and open connections go out. This folder knows how to find a Redis, which node
//! has which key, and when a node has lost data. What is stored is up to `counters`, `directory`,
//! `activity` and `usage`.

mod clock;
mod error;
pub mod files;
mod key;
pub mod redis;
pub mod sqlite;

pub use self::{
    clock::{Clock, system_time},
    error::StoreError,
    key::{CLUSTER_SLOTS, Key},
    redis::{
        Inspector, Network, NodeFacts, Peer, PerPeer, Persistence, Redis, RedisSettings,
        RedisSetupError, Regions,
    },
};
