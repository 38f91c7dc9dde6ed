//! Keeps the history and the top lists that the console and `weir top` show.
//!
//! Each decision comes in to a buffer in memory. Once a second the buffer is added to leaderboards
//! in the store, which all replicas share. Totals, top clients and samples of refused calls go out.

mod backlog;
mod buffer;
pub mod history;
mod leaderboards;
pub mod samples;

use foldhash::HashMap;

pub use self::{
    buffer::{Activity, DomainActivity, List, Verdict, near_percent},
    leaderboards::{Leaderboards, Scores, Update},
};

/// Takes the rows with the lower counts out of a table that is full.
pub fn lighter_half<Row>(rows: &mut HashMap<Row, u64>) -> impl Iterator<Item = (Row, u64)> {
    let mut counts: Vec<u64> = rows.values().copied().collect();
    let (_, &mut median, _) = counts.select_nth_unstable(rows.len() / 2);
    rows.extract_if(move |_, count| *count <= median)
}
