//! Tells operators what the service does, by logs, metrics and traces.
//!
//! Decisions, refusals and errors come in from the workers. Log lines, the page that Prometheus
//! scrapes, OTLP spans and the symptoms that `weir doctor` reports go out.

mod calls;
mod client_counter;
mod domain;
mod exporter;
pub mod logs;
mod name_table;
mod series;
pub mod symptoms;
pub mod traces;

use metrics_exporter_prometheus::formatting::sanitize_label_value;

pub use self::{
    calls::CallMetrics,
    client_counter::{MIN_SERIES, OTHER},
    domain::DomainMetrics,
    exporter::Exporter,
    name_table::{MAX_IDLE, NameTable},
};

/// The label of a call that has no tier or no endpoint.
const NONE: &str = "none";

/// Prepares a label's value for the exporter, which takes a backslash for the start of an escape
/// that is already made. That would let two values look alike, so each backslash is doubled.
pub fn label(text: &str) -> String {
    text.replace('\\', r"\\")
}

/// Quotes a label's value, for a line that is written without the exporter.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", sanitize_label_value(&label(text)))
}
