//! The messages that bring a policy by xDS, generated from proto/.

#![allow(clippy::all, reason = "generated")]

include!(concat!(env!("OUT_DIR"), "/envoy.service.discovery.v3.rs"));
include!(concat!(env!("OUT_DIR"), "/ratelimit.config.ratelimit.v3.rs"));

/// The type URL of the xDS resources that hold a policy.
pub const CONFIG_TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";
