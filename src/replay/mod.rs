//! Replays access logs through a policy, and suggests a policy from them.
//!
//! Log files come in through [`log`], which puts their calls in the order of time. [`Replay`]
//! decides each call with the service's own code, and [`suggest`] sizes limits to fit them.
//! [`Findings`] or a suggestion go out, which [`report`] lays out as text or as HTML.

mod counts;
mod demand;
mod findings;
pub mod log;
mod peaks;
pub mod report;
mod run;
pub mod suggest;
mod tally;
mod timeline;
mod unexercised;
pub mod words;

pub use self::{
    findings::Findings,
    run::{Replay, ReplayPolicy},
};
