//! Serves the protocols in which callers ask for decisions, and the admin API.
//!
//! A request comes in by gRPC, as JSON or from a gateway's forward auth. It passes the `gate`, is
//! turned into a call and decided, and the decision goes out in the same protocol. The code here
//! only translates, and knows no algorithm.

pub mod admin;
mod body;

mod forward_auth;
mod frontend;
pub mod gate;
pub mod grpc;
pub mod http;
mod json;
pub mod rls;
pub mod v1;

pub use self::frontend::Frontend;

/// A request of this size has room for many copies of the 60 KiB of headers that Envoy accepts by
/// default.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_ATTRIBUTES: usize = 1024;

/// Weir uses this part of a caller's deadline, and leaves the rest for the answer to reach it.
pub const USABLE_DEADLINE: f64 = 0.9;

/// The header of an HTTP answer that was decided without Redis.
const DEGRADED_HEADER: &str = "weir-degraded";

const NO_TOKEN: &str = "the Weir-Token header is missing or wrong";

/// Says whether a content type is one of gRPC's.
fn is_grpc(content_type: &::http::HeaderValue) -> bool {
    content_type.as_bytes().starts_with(b"application/grpc")
}

/// Why a call got no decision.
#[derive(Debug)]
pub enum CallError {
    Invalid(String),
    NotFound(String),
    Unavailable(String),
    Unauthenticated,
}
