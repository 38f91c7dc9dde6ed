//! Turns envoyproxy/ratelimit's environment variables and defaults into the flags of `weir serve`.
//! This is how Weir is set when it runs under the name `ratelimit`.

use std::{env, net::UdpSocket, path::Path};

use anyhow::{Context, anyhow, bail};
use clap::{Parser, error::ContextKind};
use itertools::Itertools;
use jiff::SignedDuration;

/// How a variable gives a flag its value.
#[derive(Clone, Copy)]
enum Conversion {
    Text,
    Switch,
    /// The variable is a length of time, with this default.
    Time(&'static str),
    /// The value is worked out from this variable and others.
    Computed(fn() -> anyhow::Result<Option<String>>),
}

use Conversion::{Computed, Switch, Text, Time};

/// A variable's name, the flag that it sets, and how.
type Variable = (&'static str, &'static str, Conversion);

/// Each variable with its flag, in groups that count only while their switch is on.
#[rustfmt::skip]
const TABLE: [(Option<&str>, &[Variable]); 4] = [
    (None, &[
        ("PORT", "http", Computed(|| Ok(Some(address("HOST", "0.0.0.0", "PORT", "8080"))))),
        ("DEBUG_PORT", "admin", Computed(|| Ok(Some(address("DEBUG_HOST", "0.0.0.0", "DEBUG_PORT", "6070"))))),
        ("GRPC_PORT", "grpc", Computed(grpc)),
        ("GRPC_MAX_CONNECTION_AGE", "max-connection-age", Time("24h")),
        ("LOG_LEVEL", "log-level", Computed(log_level)),
        ("LOG_FORMAT", "log-format", Computed(|| Ok(var("LOG_FORMAT").filter(|format| format.eq_ignore_ascii_case("json"))))),

        ("RUNTIME_ROOT", "policy", Computed(policy_folder)),
        ("MERGE_DOMAIN_CONFIG", "merge-domains", Switch),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "start-without-policy", Switch),
        ("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "healthy-needs-domain", Switch),
        ("CONFIG_TYPE", "xds", Computed(xds)),
        ("CONFIG_GRPC_XDS_NODE_ID", "xds-node-id", Text),
        ("CONFIG_GRPC_XDS_NODE_METADATA", "xds-node-metadata", Text),
        ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "xds-headers", Text),

        ("SHADOW_MODE", "shadow", Switch),
        ("QUOTA_MODE", "quota-mode", Switch),
        ("USE_CALENDAR_MONTH_RATE_LIMIT", "calendar-months", Switch),
        ("RESPONSE_DYNAMIC_METADATA", "dynamic-metadata", Switch),
        ("LIMIT_RESPONSE_HEADERS_ENABLED", "limit-headers", Computed(limit_headers)),

        ("REDIS_URL", "redis", Computed(redis_urls)),
        ("REDIS_TYPE", "redis-sentinel", Computed(|| Ok(redis_list()?.0))),
        ("REDIS_SENTINEL_AUTH", "redis-sentinel-auth", Computed(|| Ok(redis_list()?.0.and(var("REDIS_SENTINEL_AUTH"))))),
        ("REDIS_AUTH", "redis-auth", Text),
        ("REDIS_AUTH_FILE", "redis-auth-file", Text),
        ("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "healthy-needs-store", Switch),
        ("REDIS_TIMEOUT", "redis-timeout", Time("10s")),
        ("CACHE_KEY_PREFIX", "redis-prefix", Text),

        ("NEAR_LIMIT_RATIO", "near-limit-ratio", Text),
        ("PROMETHEUS_ADDR", "metrics", Computed(prometheus)),
        ("STATSD_HOST", "statsd", Computed(statsd)),
        ("STATSD_PROTOCOL", "statsd-protocol", Computed(statsd_protocol)),
        ("STATS_FLUSH_INTERVAL", "statsd-every", Time("10s")),
        ("EXTRA_TAGS", "statsd-tags", Text),
    ]),
    (Some("GRPC_SERVER_USE_TLS"), &[
        ("GRPC_SERVER_USE_TLS", "tls-on", Computed(|| Ok(Some("grpc".into())))),
        ("GRPC_SERVER_TLS_CERT", "tls-cert", Text),
        ("GRPC_SERVER_TLS_KEY", "tls-key", Text),
        ("GRPC_CLIENT_TLS_CACERT", "tls-client-ca", Text),
        ("GRPC_CLIENT_TLS_SAN", "tls-client-name", Text),
    ]),
    (Some("CONFIG_GRPC_XDS_SERVER_USE_TLS"), &[
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "xds-tls", Switch),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "xds-tls-ca", Text),
        ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "xds-tls-name", Text),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "xds-tls-cert", Text),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", "xds-tls-key", Text),
    ]),
    (Some("REDIS_TLS"), &[
        ("REDIS_TLS_CACERT", "redis-tls-ca", Text),
        ("REDIS_TLS_CLIENT_CERT", "redis-tls-cert", Text),
        ("REDIS_TLS_CLIENT_KEY", "redis-tls-key", Text),
        ("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "redis-tls-any-host", Switch),
    ]),
];

/// This variable asks for a second Redis. Weir needs none, and charges all of a call's counters in
/// one step.
const PER_SECOND_REDIS: &str = "REDIS_PERSECOND";

/// A variable whose name begins with one of these has no effect.
const IGNORED: [&str; 24] = [
    "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL",
    "DOG_STATSD_MOGRIFIER",
    "EXPIRATION_JITTER_",
    "GRPC_MAX_CONNECTION_AGE_GRACE",
    "GRPC_SERVER_TLS_CA_CERT",
    "LIMIT_PER_UNIT_",
    "LIMIT_REQUEST_",
    "LOCAL_CACHE_",
    "MEMCACHE_",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "PROMETHEUS_MAPPER_",
    "PROMETHEUS_RESPONSE_TIME_",
    "REDIS_AWS_",
    "REDIS_CLOSE_",
    "REDIS_CLUSTER_PIPELINE_",
    "REDIS_PERSECOND_",
    "REDIS_PIPELINE_",
    "REDIS_POOL_",
    "REDIS_STARTUP_",
    "SANITIZE_DESCRIPTOR_",
    "TRACING_",
    "USE_DOG_STATSD_MOGRIFIERS",
    "XDS_CLIENT_",
    "GOSTATS_",
];

#[derive(Parser)]
#[command(name = "ratelimit", version, about = "Weir, set by envoyproxy/ratelimit's variables")]
struct HelpOnly {}

/// Says whether the variable for `--free-refusals` is on. It counts under either name of the
/// program.
pub fn wants_free_refusals() -> anyhow::Result<bool> {
    switch("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", false)
}

/// Says whether the program was started under envoyproxy/ratelimit's name.
pub fn runs_as_ratelimit() -> bool {
    env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("ratelimit"))
}

/// Reads the variables as flags. A `WEIR_*` variable wins over what the table gives.
pub fn settings<Flags: Parser>() -> anyhow::Result<Flags> {
    let asks_for_help = ["-h", "--help", "-V", "--version"].map(Into::into);
    if env::args_os().skip(1).any(|arg| asks_for_help.contains(&arg)) {
        HelpOnly::parse();
    }
    if let Some(backend) = var("BACKEND_TYPE").filter(|backend| backend != "redis") {
        bail!("BACKEND_TYPE is `{backend}`, and Weir's only shared store is Redis");
    }
    if switch("REDIS_AWS_IAM_AUTH", false)? {
        bail!("REDIS_AWS_IAM_AUTH is on, but Weir cannot log in to Redis by IAM; use REDIS_AUTH");
    }

    let mut flags = vec!["ratelimit".to_owned(), "--all-files".to_owned()];
    for (condition, rows) in TABLE {
        if !condition.map_or(Ok(true), |name| switch(name, false))? {
            continue;
        }
        let is_unset =
            |flag: &str| var(&format!("WEIR_{}", flag.to_uppercase().replace('-', "_"))).is_none();
        for &(name, flag, how) in rows.iter().filter(|(_, flag, _)| is_unset(flag)) {
            let with = |value: Option<String>| value.map(|value| format!("--{flag}={value}"));
            flags.extend(match how {
                Switch => switch(name, false)?.then(|| format!("--{flag}")),
                Text => with(var(name)),
                Time(default) => with(time(name, default)?),
                Computed(make) => with(make()?),
            });
        }
    }
    Flags::try_parse_from(flags).map_err(|error| name_the_variable(&error))
}

/// Lists the variables that are set and have no effect.
pub fn ignored_variables() -> Vec<String> {
    let is_switched_off = |name: &str| {
        TABLE.iter().any(|(condition, rows)| {
            condition.is_some_and(|other| other != name && switch(other, false).is_ok_and(|on| !on))
                && rows.iter().any(|(other, ..)| *other == name)
        })
    };
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_ignored = |name: &String| {
        IGNORED.iter().any(|start| name.starts_with(start)) || is_switched_off(name)
    };
    let per_second = switch(PER_SECOND_REDIS, false).unwrap_or(true).then(|| {
        format!("{PER_SECOND_REDIS} (the one Redis of REDIS_URL serves the limits of every unit)")
    });
    names.filter(|name| var(name).is_some()).filter(is_ignored).chain(per_second).sorted().collect()
}

/// Rewords an error about a flag, so that it names the variable that the user has set.
fn name_the_variable(error: &clap::Error) -> anyhow::Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let flag = flag.trim_start_matches('-').split(' ').next().unwrap_or_default();
    let row = TABLE.iter().flat_map(|(_, rows)| *rows).find(|(_, other, _)| *other == flag);
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let cause = cause.split_whitespace().join(" ");
    row.map_or_else(|| anyhow!("{cause}"), |(name, ..)| anyhow!("check {name}: {cause}"))
}

/// Reads a variable. An empty one counts as not set.
fn var(name: &str) -> Option<String> {
    env::var_os(name)
        .map(|value| value.to_string_lossy().into_owned())
        .filter(|value| !value.is_empty())
}

fn var_or(name: &str, default: &str) -> String {
    var(name).unwrap_or_else(|| default.to_owned())
}

/// Reads a variable that is true or false.
fn switch(name: &str, default: bool) -> anyhow::Result<bool> {
    match var(name).map(|value| value.trim().to_lowercase()).as_deref() {
        None => Ok(default),
        Some("1" | "t" | "true") => Ok(true),
        Some("0" | "f" | "false") => Ok(false),
        Some(other) => bail!("{name} is `{other}`; write true or false"),
    }
}

/// Reads a length of time. It gives None for 0, which leaves the choice to Weir.
fn time(name: &str, default: &str) -> anyhow::Result<Option<String>> {
    let text = var_or(name, default);
    let length = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
    let millis = length.map_err(|_| anyhow!("{name} is `{text}`; write it like 10s"))?.as_millis();
    Ok((millis > 0).then(|| format!("{millis}ms")))
}

/// Reads an address from the variables of its host and its port.
fn address(host: &str, default_host: &str, port: &str, default_port: &str) -> String {
    join(&var_or(host, default_host), &var_or(port, default_port))
}

fn join(host: &str, port: &str) -> String {
    let host = match host.trim_matches(['[', ']']) {
        "0.0.0.0" => any_host(),
        host => host,
    };
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// To Go, 0.0.0.0 means IPv6 too, where the machine has it.
fn any_host() -> &'static str {
    if UdpSocket::bind("[::1]:0").is_ok() { "::" } else { "0.0.0.0" }
}

fn grpc() -> anyhow::Result<Option<String>> {
    let socket = var("GRPC_UDS").map(|path| format!("unix:{path}"));
    Ok(socket.or_else(|| Some(address("GRPC_HOST", "0.0.0.0", "GRPC_PORT", "8081"))))
}

fn log_level() -> anyhow::Result<Option<String>> {
    let level = var_or("LOG_LEVEL", "warn").to_lowercase();
    Ok(Some(match &*level {
        "panic" | "fatal" => "error".into(),
        "warning" => "warn".into(),
        _ => level,
    }))
}

fn policy_folder() -> anyhow::Result<Option<String>> {
    let parts = [
        var_or("RUNTIME_ROOT", "/srv/runtime_data/current"),
        var_or("RUNTIME_SUBDIRECTORY", "."),
        var_or("RUNTIME_APPDIRECTORY", "config"),
    ];
    let folder = parts.join("/");
    // While envoyproxy/ratelimit watches the root, config.yaml serves it as well as config/.
    let file = ["yaml", "yml"].map(|end| format!("{folder}.{end}")).into_iter();
    let mut file = file.filter(|file| Path::new(file).is_file());
    match file.next().filter(|_| switch("RUNTIME_WATCH_ROOT", true).unwrap_or(true)) {
        Some(file) if Path::new(&folder).exists() => bail!("move {file} into {folder}"),
        file => Ok(file.or(Some(folder))),
    }
}

fn xds() -> anyhow::Result<Option<String>> {
    match &*var_or("CONFIG_TYPE", "FILE") {
        "FILE" => Ok(None),
        "GRPC_XDS_SOTW" => Ok(Some(var_or("CONFIG_GRPC_XDS_SERVER_URL", "localhost:18000"))),
        other => bail!("CONFIG_TYPE is `{other}`; write FILE or GRPC_XDS_SOTW"),
    }
}

fn limit_headers() -> anyhow::Result<Option<String>> {
    let names = ["Limit", "Remaining", "Reset"].map(|word| {
        var_or(&format!("LIMIT_{}_HEADER", word.to_uppercase()), &format!("RateLimit-{word}"))
    });
    Ok(switch("LIMIT_RESPONSE_HEADERS_ENABLED", false)?.then(|| names.join(",")))
}

/// Gives the name of the primary if Sentinels watch it, and the addresses.
fn redis_list() -> anyhow::Result<(Option<String>, String)> {
    let list = var_or("REDIS_URL", "/var/run/nutcracker/ratelimit.sock");
    match &*var_or("REDIS_TYPE", "single").to_lowercase() {
        "single" | "cluster" => Ok((None, list)),
        "sentinel" => {
            let (name, sentinels) = list
                .split_once(',')
                .context("for Sentinel, REDIS_URL is the primary's name and then the Sentinels")?;
            Ok((Some(name.to_owned()), sentinels.to_owned()))
        }
        other => bail!("REDIS_TYPE is `{other}`; write single, cluster or sentinel"),
    }
}

/// Turns each address into a URL. An address shows by itself whether it is a socket's path.
fn redis_urls() -> anyhow::Result<Option<String>> {
    let scheme = if switch("REDIS_TLS", false)? { "rediss" } else { "redis" };
    let url = |address: &str| match address.trim().trim_start_matches("redis://") {
        path if path.starts_with('/') => format!("unix://{path}"),
        port if port.starts_with(':') && !port.contains('@') => {
            format!("{scheme}://localhost{port}")
        }
        url if url.contains("://") => url.to_owned(),
        address => format!("{scheme}://{address}"),
    };
    let urls = redis_list()?.1.split(',').map(url).join(",");
    if scheme == "rediss" && urls.contains("unix://") {
        bail!("REDIS_TLS is on, but REDIS_URL is a socket's path");
    }
    Ok(Some(urls))
}

/// Says whether statistics go to the place that this variable switches on.
fn has_sink(name: &str, default: bool) -> anyhow::Result<bool> {
    Ok(switch(name, default)? && !switch("DISABLE_STATS", false)?)
}

fn prometheus() -> anyhow::Result<Option<String>> {
    let written = var_or("PROMETHEUS_ADDR", ":9090");
    let address = written.strip_prefix(':').map_or(written.clone(), |port| join("0.0.0.0", port));
    Ok(has_sink("USE_PROMETHEUS", false)?.then_some(address))
}

fn statsd() -> anyhow::Result<Option<String>> {
    let is_on = has_sink("USE_STATSD", true)? || has_sink("USE_DOG_STATSD", false)?;
    Ok(is_on.then(|| address("STATSD_HOST", "localhost", "STATSD_PORT", "8125")))
}

fn statsd_protocol() -> anyhow::Result<Option<String>> {
    let of_datadog = switch("USE_DOG_STATSD", false)?.then(|| "dogstatsd".to_owned());
    Ok(of_datadog.or_else(|| Some(var_or("STATSD_PROTOCOL", "tcp"))))
}
