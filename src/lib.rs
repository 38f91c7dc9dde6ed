//! Weir decides whether a call is within its rate limits.
//!
//! A front end in [`api`] turns a request into a call. [`decision`] plans it against the
//! [`policy`], has the [`store`] carry out the plan, and words the answer.

pub mod api;
pub mod cli;
pub mod decision;
pub mod limit;
pub mod policy;
pub mod server;
pub mod store;
pub mod telemetry;
