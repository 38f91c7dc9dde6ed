//! Tests a policy against cases that its authors have written, with no service.
//!
//! Files named `*.test.yaml` come in, and `read` makes cases of them. `run` puts each step's
//! request through the service's own limiter, on an empty embedded store and a moved clock. A
//! [`TestResults`] goes out.

mod expectation;
mod names;
mod read;
mod request;
mod run;

use std::path::PathBuf;

use self::expectation::Expectation;
pub use self::{
    read::read,
    run::{CaseFailure, TestResults, UntestedLimit, run},
};
use crate::{compat::AnyDomain, limit::Millis, proto::envoy::RateLimitRequest};

/// Calls to one domain that begin with no usage.
pub struct PolicyCase<'p> {
    name: String,
    file: PathBuf,
    line: u64,
    domain: &'p AnyDomain,
    /// Each step comes with its line.
    steps: Vec<(u64, CaseStep)>,
}

/// What one step does. A step that only moves the clock shows in the `start` of the next calls.
enum CaseStep {
    Calls(Box<CallStep>),
    Credit { tenant: String, limit: String, amount: String },
}

/// One request that is sent once or more, with what is expected of it.
struct CallStep {
    start: Millis,
    times: u64,
    /// The time between two of its calls.
    every: Millis,
    request: RateLimitRequest,
    /// The report of the response, which follows each call that passes.
    report: Option<RateLimitRequest>,
    expectation: Expectation,
}
