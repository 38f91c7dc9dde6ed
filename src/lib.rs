//! Weir decides whether a call is within its rate limits.
//!
//! To call it from Rust, see [`client`]. The rest is the server, behind the `server` feature: a
//! front end in `api` turns a request into a call, and `decision` plans it against the `policy`,
//! has the `store` carry out the plan, and words the answer.

pub mod client;
pub mod proto;

#[cfg(feature = "server")]
pub mod activity;
#[cfg(feature = "server")]
pub mod api;
#[cfg(feature = "server")]
pub mod cli;
#[cfg(feature = "server")]
pub mod compat;
#[cfg(feature = "server")]
pub mod counters;
#[cfg(feature = "server")]
pub mod decision;
#[cfg(feature = "server")]
pub mod directory;
#[cfg(feature = "server")]
pub mod limit;
#[cfg(feature = "server")]
pub mod policy;
#[cfg(feature = "server")]
pub mod replay;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
pub mod storage;
#[cfg(feature = "server")]
pub mod telemetry;
#[cfg(feature = "server")]
pub mod tls;
