//! The flags that say where Redis is and how to get in.

use std::{path::PathBuf, time::Duration};

use super::dial::Network;
use crate::{policy::parse_timeout, storage::Clock};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Redis")]
pub struct RedisSettings {
    /// One Redis, nodes of a Cluster, or Sentinels: redis://[USER:PASSWORD@]HOST[:PORT][/DB],
    /// rediss://... for TLS, or unix:///PATH. Without it, counters are kept in this process and in --data
    #[arg(
        long,
        env = "WEIR_REDIS",
        value_name = "URL[,URL]",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub redis: Vec<String>,

    /// The login, in place of the URL's
    #[arg(long, env = "WEIR_REDIS_AUTH", value_name = "[USER:]PASSWORD", hide_env_values = true)]
    pub redis_auth: Option<String>,

    /// A file that holds the login
    #[arg(long, env = "WEIR_REDIS_AUTH_FILE", value_name = "FILE")]
    pub redis_auth_file: Option<PathBuf>,

    /// This region's name, like eu. Regions that name each other with --peer share their limits
    #[arg(long, env = "WEIR_REGION", value_name = "NAME", requires = "redis")]
    pub region: Option<String>,

    /// Another region and its Redis, like us=rediss://redis.us.internal. Give one for each
    #[arg(
        long,
        env = "WEIR_PEER",
        value_name = "NAME=URL[,URL]",
        value_delimiter = ',',
        hide_env_values = true,
        requires = "region"
    )]
    pub peer: Vec<String>,

    /// The room for the copies of counters that serve while Redis is away.
    #[arg(skip)]
    pub max_bytes: Option<usize>,

    /// The room for the charges that wait to be written back. A simulation gives little, to reach
    /// the bound.
    #[arg(skip)]
    pub max_debt_bytes: Option<usize>,

    /// The room for the charges that wait in Redis for one peer.
    #[arg(skip)]
    pub max_stream_bytes: Option<u64>,

    /// Where this replica saves what it knows when it stops.
    #[arg(skip)]
    pub data: Option<PathBuf>,

    /// A simulation gives its own clock and network.
    #[arg(skip)]
    pub clock: Clock,
    #[arg(skip)]
    pub network: Option<Network>,

    /// Run the script on one slot at a time, with every key declared. Weir does so by itself where
    /// it finds that the server needs it
    #[arg(long, env = "WEIR_REDIS_SHARDED")]
    pub redis_sharded: bool,

    /// The longest that a call waits for Redis before it is decided here, unless its own deadline is sooner
    #[arg(long, env = "WEIR_REDIS_TIMEOUT", value_name = "TIME", default_value = "1s", value_parser = parse_timeout)]
    pub redis_timeout: Duration,

    /// Goes before every key, to keep apart services that share a Redis
    #[arg(long, env = "WEIR_REDIS_PREFIX", value_name = "TEXT")]
    pub redis_prefix: Option<String>,

    /// The URLs are Sentinels, and this is the primary to follow. Needed only if they watch
    /// several, or have another login than Redis
    #[arg(long, env = "WEIR_REDIS_SENTINEL", value_name = "NAME")]
    pub redis_sentinel: Option<String>,

    /// The Sentinels' login
    #[arg(
        long,
        env = "WEIR_REDIS_SENTINEL_AUTH",
        value_name = "[USER:]PASSWORD",
        hide_env_values = true,
        requires = "redis_sentinel"
    )]
    pub redis_sentinel_auth: Option<String>,

    /// Who signed Redis's certificate [default: the system's authorities]
    #[arg(long, env = "WEIR_REDIS_TLS_CA", value_name = "FILE")]
    pub redis_tls_ca: Option<PathBuf>,

    /// The certificate to show Redis
    #[arg(long, env = "WEIR_REDIS_TLS_CERT", value_name = "FILE", requires = "redis_tls_key")]
    pub redis_tls_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, env = "WEIR_REDIS_TLS_KEY", value_name = "FILE", requires = "redis_tls_cert")]
    pub redis_tls_key: Option<PathBuf>,

    /// Accept a rightly signed certificate whatever host it is for
    #[arg(long, env = "WEIR_REDIS_TLS_ANY_HOST")]
    pub redis_tls_any_host: bool,
}
