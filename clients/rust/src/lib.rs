#![doc = include_str!("../README.md")]

mod body;
mod call;
mod client;
mod codec;
mod connection;
mod error;
mod layer;
mod lease;
mod releases;
mod retry;
mod throttle;
mod transport;

/// The messages and the gRPC stub of `weir.v1`, generated from weir.proto.
#[allow(clippy::all, reason = "generated")]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/weir.v1.rs"));
}

pub use self::{
    body::LeasedBody,
    call::Call,
    client::Client,
    connection::OnFailure,
    error::Error,
    layer::{RateLimit, RateLimitLayer},
    lease::Lease,
    proto::{Decision, Limit, Usage},
};
