//! The messages and stubs that are generated from proto/.

pub(crate) mod codec;
#[cfg(feature = "server")]
pub mod envoy;

/// `weir.v1`.
#[allow(clippy::all, reason = "generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/weir.v1.rs"));
    #[cfg(feature = "server")]
    include!(concat!(env!("OUT_DIR"), "/weir.v1.serde.rs"));
}

/// The media type of a refusal's body.
pub const PROBLEM_JSON: &str = "application/problem+json";

#[cfg(feature = "server")]
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Holds a caller's token, where the service asks for one.
pub const TOKEN_HEADER: &str = "weir-token";
