//! The flags of `weir serve`.

use std::{num::NonZero, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use ipnet::IpNet;
use tracing::level_filters::LevelFilter;

use super::listener::ListenAddress;
use crate::{
    compat::{FormatSettings, StatsdSettings, XdsSettings},
    policy::{DEFAULT_PATH, parse_network, parse_timeout},
    storage::RedisSettings,
    telemetry::{MIN_SERIES, logs},
    tls::{Acceptor, ServerFiles},
    webhooks::WebhookSettings,
};

pub const DEFAULT_ADMIN: &str = "127.0.0.1:6070";
pub const DEFAULT_GRPC: &str = "127.0.0.1:8081";

#[derive(clap::Args)]
pub struct Settings {
    /// A policy file, or a folder of them. Reloaded when it changes, and on SIGHUP
    #[arg(long, env = "WEIR_POLICY", value_name = "PATH", default_value = DEFAULT_PATH)]
    pub policy: PathBuf,

    /// Where the embedded store keeps counters and the tenant directory. With Redis, a snapshot of
    /// the directory, and what this replica knew when it stopped
    #[arg(long, env = "WEIR_DATA", value_name = "DIR", default_value = "./weir-data")]
    pub data: PathBuf,

    /// For counters in this process. Past it, the clients furthest from their limits are forgotten
    /// [default: 1GiB, and with Redis 128MiB for the copies that serve while it is away]
    #[arg(long, env = "WEIR_MAX_MEMORY", value_name = "SIZE", value_parser = parse_memory)]
    pub max_memory: Option<ByteSize>,

    /// Start even if the policy does not load, and be healthy before one has. Calls fail meanwhile
    #[arg(long, env = "WEIR_START_WITHOUT_POLICY")]
    pub start_without_policy: bool,

    /// Where to serve gRPC: decisions, health and reflection
    #[arg(long, env = "WEIR_GRPC", value_name = "ADDR", default_value = DEFAULT_GRPC)]
    pub grpc: ListenAddress,

    /// Where to serve JSON, forward auth and /healthcheck
    #[arg(long, env = "WEIR_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub http: ListenAddress,

    /// Where to serve /metrics, the admin API and the console
    #[arg(long, env = "WEIR_ADMIN", value_name = "ADDR", default_value = DEFAULT_ADMIN)]
    pub admin: ListenAddress,

    /// A token with full rights to the admin API. With none at all, a port on loopback makes one,
    /// and any other keeps the API off
    #[arg(long, env = "WEIR_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub admin_token: Option<String>,

    /// A file of named tokens, which is read again when it changes. Each line has NAME, then read,
    /// full or self-service, then the token or sha256:HEX, and if you like domain=NAME
    #[arg(long, env = "WEIR_ADMIN_TOKENS", value_name = "FILE")]
    pub admin_tokens: Option<PathBuf>,

    /// Callers must send one of these in a Weir-Token header
    #[arg(
        long,
        env = "WEIR_CALLER_TOKEN",
        value_name = "TOKEN[,TOKEN]",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub caller_token: Vec<String>,

    /// A file of such tokens, a line each
    #[arg(long, env = "WEIR_CALLER_TOKEN_FILE", value_name = "FILE")]
    pub caller_token_file: Option<PathBuf>,

    /// Send a span for each call to this OpenTelemetry collector, like http://collector:4318
    #[arg(long, env = "WEIR_OTLP", value_name = "URL", hide_env_values = true)]
    pub otlp: Option<String>,

    /// Where else to serve metrics, and nothing but those
    #[arg(long, env = "WEIR_METRICS", value_name = "ADDR")]
    pub metrics: Option<ListenAddress>,

    /// Load balancers in front of the gateway. Forward auth looks past them in X-Forwarded-For
    #[arg(
        long, env = "WEIR_TRUSTED_PROXIES", value_name = "CIDR[,CIDR]", value_delimiter = ',',
        value_parser = |text: &str| parse_network(text.trim()),
    )]
    pub trusted_proxies: Vec<IpNet>,

    /// After about this long, a gRPC caller is asked to connect afresh
    #[arg(long, env = "WEIR_MAX_CONNECTION_AGE", value_name = "TIME", default_value = "24h", value_parser = parse_timeout)]
    pub max_connection_age: Duration,

    /// Be unhealthy while Redis is away, though calls are still decided
    #[arg(long, env = "WEIR_HEALTHY_NEEDS_STORE")]
    pub healthy_needs_store: bool,

    /// Be unhealthy while the policy has no domain
    #[arg(long, env = "WEIR_HEALTHY_NEEDS_DOMAIN")]
    pub healthy_needs_domain: bool,

    /// Threads that decide calls [default: one for each core, up to 8]
    #[arg(long, env = "WEIR_WORKERS", value_name = "N")]
    pub workers: Option<NonZero<u8>>,

    /// The most calls of a worker that wait for the store at once. More are turned away
    #[arg(long, env = "WEIR_MAX_IN_FLIGHT", value_name = "N", default_value = "16384")]
    pub max_in_flight: NonZero<u32>,

    /// The most series of weir_limited_total; further clients are summed as "other"
    #[arg(
        long, env = "WEIR_MAX_LIMITED_SERIES", value_name = "N", default_value_t = 1000,
        value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(MIN_SERIES as u64..=100_000),
    )]
    pub max_limited_series: usize,

    /// After SIGTERM, be unhealthy but go on serving this long, until callers have noticed
    #[arg(long, env = "WEIR_DRAIN_DELAY", value_name = "TIME", value_parser = parse_timeout)]
    pub drain_delay: Option<Duration>,

    /// How long calls in flight then get to finish
    #[arg(long, env = "WEIR_DRAIN_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub drain_timeout: Duration,

    /// How to write the log
    #[arg(
        long,
        env = "WEIR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: logs::LogFormat,

    /// error, warn, info or debug. Debug logs each refusal
    #[arg(long, env = "WEIR_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,

    /// Log refused calls as JSON, in at most this many lines a second. The rest are summed
    #[arg(
        long, env = "WEIR_LOG_REFUSALS", value_name = "LINES", num_args = 0..=1, default_missing_value = "100",
        value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(10..=10_000),
    )]
    pub log_refusals: Option<usize>,

    #[command(flatten)]
    pub redis: RedisSettings,
    #[command(flatten)]
    pub webhooks: WebhookSettings,
    #[command(flatten)]
    pub tls: TlsSettings,
    #[command(flatten)]
    pub format: FormatSettings,
    #[command(flatten)]
    pub xds: XdsSettings,
    #[command(flatten)]
    pub statsd: StatsdSettings,
}

fn parse_memory(text: &str) -> Result<ByteSize, &'static str> {
    let size = text.parse().ok().filter(|&size| size >= ByteSize::mib(1));
    size.ok_or("write at least 1MiB, like 512MiB or 2GB")
}

/// One of the service's ports.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Port {
    Grpc,
    Http,
    Admin,
    Metrics,
}

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsSettings {
    /// Serve TLS with this certificate chain. Each of these files is reloaded when it changes
    #[arg(long, env = "WEIR_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// Its key
    #[arg(long, env = "WEIR_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Only on these ports [default: all]
    #[arg(
        long,
        env = "WEIR_TLS_ON",
        value_name = "PORT[,PORT]",
        value_delimiter = ',',
        ignore_case = true,
        requires = "tls_cert"
    )]
    tls_on: Vec<Port>,

    /// Callers need a certificate that this authority has signed
    #[arg(long, env = "WEIR_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// It must be for this DNS name or IP address
    #[arg(long, env = "WEIR_TLS_CLIENT_NAME", value_name = "NAME", requires = "tls_client_ca")]
    tls_client_name: Option<String>,

    /// They need it only on these ports [default: all that have TLS]
    #[arg(
        long,
        env = "WEIR_TLS_CLIENT_ON",
        value_name = "PORT[,PORT]",
        value_delimiter = ',',
        ignore_case = true,
        requires = "tls_client_ca"
    )]
    tls_client_on: Vec<Port>,
}

impl TlsSettings {
    /// Gives what shakes hands on this port, or None if the port has no TLS.
    pub fn acceptor(&self, port: Port) -> anyhow::Result<Option<Acceptor>> {
        let is_among = |ports: &[Port]| ports.is_empty() || ports.contains(&port);
        let has_tls = is_among(&self.tls_on) || self.tls_client_on.contains(&port);
        let Some((cert, key)) = self.tls_cert.clone().zip(self.tls_key.clone()).filter(|_| has_tls)
        else {
            return Ok(None);
        };
        let client_ca = self.tls_client_ca.clone().filter(|_| is_among(&self.tls_client_on));
        let client_name = client_ca.as_ref().and(self.tls_client_name.as_deref());
        Acceptor::new(ServerFiles { cert, key, client_ca }, client_name).map(Some)
    }
}
