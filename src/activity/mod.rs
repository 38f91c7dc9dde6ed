//! Keeps the history and the top lists that the console and `weir top` show.
//!
//! Each decision comes in to a buffer in memory. Once a second the buffer is added to leaderboards
//! in the store, which all replicas share. Totals, top clients and refused calls go out.

mod backlog;
mod buffer;
pub mod history;
mod leaderboards;
pub mod refusals;
pub mod samples;
mod score_table;
mod transfer;
pub mod used_values;

pub use self::{
    buffer::{Activity, DomainActivity, TopList, Verdict, near_percent},
    leaderboards::{Leaderboards, Scores, Update},
    score_table::ScoreTable,
    transfer::{BoardCopy, BoardScan},
};
