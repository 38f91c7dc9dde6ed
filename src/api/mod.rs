//! The front ends. They only translate: none knows an algorithm.

pub mod admin;
mod body;
mod descriptors;
mod forward_auth;
pub mod gate;
pub mod grpc;
pub mod http;
pub mod rls;
mod v1;

use std::time::Duration;

use crate::{
    decision::{DecideError, Limiter},
    policy::parse_timeout,
    telemetry::ratelimit::Event,
};

/// Room for many copies of the 60 KiB of headers that Envoy accepts by default.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_ATTRIBUTES: usize = 1024;

/// The rest of a caller's deadline is left for the answer to reach it.
pub const USABLE_DEADLINE: f64 = 0.9;

/// The header of an HTTP answer that was decided without Redis.
const DEGRADED_HEADER: &str = "weir-degraded";

const NO_TOKEN: &str = "the Weir-Token header is missing or wrong";

/// From a caller's timeout, written like `2s` or `500ms`.
fn usable_timeout(limiter: &Limiter, timeout: &str) -> Result<Duration, CallError> {
    let timeout = parse_timeout(timeout)
        .map_err(|mistake| CallError::invalid(limiter, format_args!("the timeout: {mistake}")))?;
    Ok(timeout.mul_f64(USABLE_DEADLINE))
}

/// Why a call got no decision.
#[derive(Debug)]
enum CallError {
    Invalid(String),
    NotFound(String),
    Unavailable(String),
    Unauthenticated,
}

impl CallError {
    fn invalid(limiter: &Limiter, cause: impl ToString) -> Self {
        limiter.metrics.invalid.count();
        limiter.metrics.ratelimit.count(Event::CallFailed);
        Self::Invalid(cause.to_string())
    }

    fn undecided(limiter: &Limiter, error: DecideError) -> Self {
        match error {
            DecideError::UnknownDomain => Self::NotFound(error.to_string()),
            DecideError::Store(error) => Self::Unavailable(error.to_string()),
            DecideError::NoPolicy | DecideError::NoDirectory => {
                limiter.metrics.ratelimit.count(Event::CallFailed);
                Self::Unavailable(error.to_string())
            }
            DecideError::TooManyCounters
            | DecideError::TooLarge
            | DecideError::NeedsDescriptors
            | DecideError::BadLimit(_) => Self::invalid(limiter, error),
        }
    }
}
