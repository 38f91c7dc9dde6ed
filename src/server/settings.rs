//! The flags of `weir serve`.

use std::{net::SocketAddr, num::NonZero, path::PathBuf, time::Duration};

use tracing::level_filters::LevelFilter;

use crate::{
    limit::Period,
    policy::{self, DEFAULT_PATH},
    telemetry::{MIN_SERIES, logs},
};

pub const DEFAULT_GRPC: &str = "127.0.0.1:8081";

#[derive(clap::Args)]
pub struct Settings {
    /// A policy file, or a folder of them. Reloaded when it changes, and on SIGHUP
    #[arg(long, env = "WEIR_POLICY", value_name = "PATH", default_value = DEFAULT_PATH)]
    pub policy: PathBuf,

    /// One Redis, or nodes of a Cluster: redis://[USER:PASSWORD@]HOST[:PORT][/DB]. Without it,
    /// counters are kept in this process
    #[arg(
        long,
        env = "WEIR_REDIS",
        value_name = "URL[,URL]",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub redis: Vec<String>,

    /// The longest that a call waits for Redis, unless its own deadline is sooner
    #[arg(long, env = "WEIR_REDIS_TIMEOUT", value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    pub redis_timeout: Duration,

    /// Where to serve gRPC: decisions, health and reflection
    #[arg(long, env = "WEIR_GRPC", value_name = "ADDR", default_value = DEFAULT_GRPC, value_parser = parse_listener)]
    pub grpc: SocketAddr,

    /// Where to serve POST /json and /healthcheck
    #[arg(long, env = "WEIR_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = parse_listener)]
    pub http: SocketAddr,

    /// Where to serve /metrics
    #[arg(long, env = "WEIR_ADMIN", value_name = "ADDR", default_value = "127.0.0.1:6070", value_parser = parse_listener)]
    pub admin: SocketAddr,

    /// Threads that decide calls [default: one for each core, up to 8]
    #[arg(long, env = "WEIR_WORKERS", value_name = "N")]
    pub workers: Option<NonZero<u8>>,

    /// The most series of weir_limited_total; further clients are summed as "other"
    #[arg(
        long, env = "WEIR_MAX_LIMITED_SERIES", value_name = "N", default_value_t = 1000,
        value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(MIN_SERIES as u64..=100_000),
    )]
    pub max_limited_series: usize,

    /// How long calls in flight get to finish after SIGTERM
    #[arg(long, env = "WEIR_DRAIN_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    pub drain_timeout: Duration,

    /// How to write the log
    #[arg(
        long,
        env = "WEIR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: logs::Format,

    /// error, warn, info or debug. Debug logs each refusal
    #[arg(long, env = "WEIR_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let period = policy::parse_duration(text)
        .map_err(|mistake| format!("{}; {}", mistake.cause, mistake.suggestion));
    period.map(Period::length).map(Duration::from_millis)
}

fn parse_listener(text: &str) -> Result<SocketAddr, String> {
    let first = std::net::ToSocketAddrs::to_socket_addrs(text)
        .ok()
        .and_then(|mut addresses| addresses.next());
    first.ok_or_else(|| {
        "write HOST:PORT, like 127.0.0.1:8081, or 0.0.0.0:8081 to let other machines in".to_owned()
    })
}
