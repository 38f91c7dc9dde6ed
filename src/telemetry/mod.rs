//! Logs, metrics, and the activity that the console shows.

pub mod activity;
mod backlog;
mod calls;
mod domain;
mod exporter;
pub mod history;
pub mod logs;
pub mod ratelimit;
mod refusals;
pub mod samples;
pub mod symptoms;
pub mod traces;

use foldhash::HashMap;
use metrics_exporter_prometheus::formatting::sanitize_label_value;

pub use self::{
    calls::CallMetrics,
    domain::{DomainMetrics, Verdict},
    exporter::Exporter,
    refusals::{MIN_SERIES, OTHER},
};

/// The label of a call that has no tier or no endpoint.
const NONE: &str = "none";

/// The exporter takes a backslash for the start of an escape that is already made, which would
/// let two values look alike. Doubled, each comes out as itself.
pub fn label(text: &str) -> String {
    text.replace('\\', r"\\")
}

/// A label's value, for a line that is written without the exporter.
fn quoted(text: &str) -> String {
    format!("\"{}\"", sanitize_label_value(&label(text)))
}

/// Takes out of a table that is full the rows with the lower counts.
fn lighter_half<Row>(rows: &mut HashMap<Row, u64>) -> impl Iterator<Item = (Row, u64)> {
    let mut counts: Vec<u64> = rows.values().copied().collect();
    let (_, &mut median, _) = counts.select_nth_unstable(rows.len() / 2);
    rows.extract_if(move |_, count| *count <= median)
}
