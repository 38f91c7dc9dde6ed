//! Tests against real processes. `tests/run` installs the servers that they start.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod behaviour;
mod cli;
mod client;
mod envoy;
mod examples;
mod fair;
mod kinds;
mod matching;
mod model;
mod policy_errors;
mod redis_store;
mod reload;
mod service;
mod support;
mod v1;
