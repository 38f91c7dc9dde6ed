//! The messages and gRPC stubs of the protocols that Weir speaks.
//!
//! The files in proto/ come in through build.rs. Rust types go out, with their protobuf and JSON
//! encodings, for the front ends in `api` and for the commands that call a running service.

pub mod envoy;

/// The messages and stubs of Weir's own API, `weir.v1`.
#[allow(clippy::all, reason = "generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/weir.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/weir.v1.serde.rs"));
}

/// The media type of a refusal's body.
pub const PROBLEM_JSON: &str = "application/problem+json";

/// The encoded descriptors of the gRPC services, which reflection serves.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The header that holds a caller's token, where the service asks for one.
pub const TOKEN_HEADER: &str = "weir-token";
