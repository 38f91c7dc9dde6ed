//! Logs, metrics, and the activity that the console shows.

mod calls;
mod domain;
mod exporter;
pub mod logs;

mod refusals;
pub mod symptoms;
pub mod traces;

use metrics_exporter_prometheus::formatting::sanitize_label_value;

pub use self::{
    calls::CallMetrics,
    domain::DomainMetrics,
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
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", sanitize_label_value(&label(text)))
}
