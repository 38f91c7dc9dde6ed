//! Tests against real processes. `tests/run` installs the servers that they start.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod admin;
mod backup;
mod behaviour;
mod callers;
mod cli;
mod clients;
mod counted;
mod descriptor_files;
mod descriptors;
mod directory;
mod drop_in;
mod durability;
mod envoy;
mod examples;
mod fair;
mod faults;
mod floods;
mod forward_auth;
mod grpc;
mod import;
mod jwt;
mod kinds;
mod kong;
mod llm_gateway;
mod logs;
mod losses;
mod managed;
mod matching;
mod model;
mod money;
mod outage;
mod overload;
mod policy_errors;
mod redis_store;
mod reload;
mod sentinel;
mod service;
mod shares;
mod shipping;
mod support;
mod tls;
mod usage;
mod v1;
mod xds;
