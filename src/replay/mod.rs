//! Access logs: what a policy would have refused, and what policy they suggest.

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

pub use self::{
    findings::Findings,
    run::{Candidate, Replay},
};
