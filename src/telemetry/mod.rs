//! Logs and metrics.

mod calls;
mod domain;
mod exporter;
pub mod logs;
mod refusals;

pub use self::{
    calls::CallMetrics,
    domain::{DomainMetrics, Verdict},
    exporter::Exporter,
    refusals::{MIN_SERIES, OTHER, Refusal},
};

/// The label of a call that has no tier or no endpoint.
const NONE: &str = "none";

/// The exporter takes a backslash for the start of an escape that is already made, which would
/// let two values look alike. Doubled, each comes out as itself.
fn label(text: &str) -> String {
    text.replace('\\', r"\\")
}
