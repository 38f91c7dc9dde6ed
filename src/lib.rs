//! Weir decides whether a call is within its rate limits.
//!
//! This crate is the server. A front end in `api` turns a request into a call, and `decision` plans
//! it against the `policy`, has `counters` carry out the plan, and words the answer. To call Weir
//! from Rust, use the crate `weir-client`.

pub mod activity;
pub mod api;
pub mod backup;
pub mod cases;
pub mod cli;
pub mod compat;
pub mod counters;
pub mod decision;
pub mod directory;
mod id;
pub mod limit;
mod per_worker;
pub mod policy;
pub mod proto;
pub mod replay;
pub mod server;
pub mod storage;
pub mod telemetry;
pub mod tls;
pub mod usage;
pub mod webhooks;
