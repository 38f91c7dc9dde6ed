//! The front ends. They only translate: none knows an algorithm.

pub mod admin;
mod body;

mod forward_auth;
mod frontend;
pub mod gate;
pub mod grpc;
pub mod http;
mod rls;
mod v1;

pub use self::frontend::Frontend;

/// Room for many copies of the 60 KiB of headers that Envoy accepts by default.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_ATTRIBUTES: usize = 1024;

/// The rest of a caller's deadline is left for the answer to reach it.
pub const USABLE_DEADLINE: f64 = 0.9;

/// The header of an HTTP answer that was decided without Redis.
const DEGRADED_HEADER: &str = "weir-degraded";

const NO_TOKEN: &str = "the Weir-Token header is missing or wrong";

/// Why a call got no decision.
#[derive(Debug)]
enum CallError {
    Invalid(String),
    NotFound(String),
    Unavailable(String),
    Unauthenticated,
}
