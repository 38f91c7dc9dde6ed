//! The front ends. They only translate: none knows an algorithm.

pub mod grpc;
pub mod http;
mod rls;
mod v1;

use crate::decision::{DecideError, Limiter};

/// Room for many copies of the 60 KiB of headers that Envoy accepts by default.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_ATTRIBUTES: usize = 1024;

/// Why a call got no decision.
#[derive(Debug)]
enum CallError {
    Invalid(String),
    NotFound(String),
    Unavailable(String),
}

impl CallError {
    fn invalid(limiter: &Limiter, cause: impl ToString) -> Self {
        limiter.metrics.invalid.increment(1);
        Self::Invalid(cause.to_string())
    }

    fn undecided(limiter: &Limiter, error: DecideError) -> Self {
        match error {
            DecideError::UnknownDomain => Self::NotFound(error.to_string()),
            DecideError::Store(error) => Self::Unavailable(error.to_string()),
            DecideError::TooManyCounters | DecideError::TooLarge => Self::invalid(limiter, error),
        }
    }
}
