//! Repeats each change of a global counter in the other regions.
//!
//! 1. Each reply from Redis adds what it has changed to an `outbox` for each peer, as debts.
//! 2. Every few milliseconds, `send` appends an outbox to that peer's `stream`, which lies in this
//!    region's Redis and so outlasts a partition and this replica.
//! 3. In the peer, one replica does `follow` that stream, and removes what it has applied.
//! 4. `apply` turns the entries into plans. Each key remembers how far it has had them, so a replica
//!    that takes over can safely repeat the last.

mod apply;
mod follow;
mod outbox;
mod send;
mod stream;

pub use self::{
    outbox::{Outboxes, PeerBacklog},
    stream::{Stream, StreamStart},
};
