//! Asks Redis what it is: one primary, a Cluster and its slots, or a Sentinel that knows the primary.

use std::collections::HashMap;

use itertools::Itertools;
use redis::{
    ErrorKind, InfoDict, RedisError, Value, aio::MultiplexedConnection, from_redis_value_ref,
};

use super::{
    RedisSettings,
    dial::{Address, Dialer, address_seen_from},
    topology::Topology,
};
use crate::store::StoreError;

/// The first to let a script refuse to start on a replica or when memory is full.
const OLDEST_REDIS: u32 = 7;

#[derive(Debug, thiserror::Error)]
pub enum RedisSetupError {
    #[error(
        "Redis URL {place} {cause}; write redis://[USER:PASSWORD@]HOST[:PORT][/DB], \
         with any special character in the password percent-encoded"
    )]
    BadUrl { place: usize, cause: &'static str },
    #[error("cannot use TLS to Redis: {0:#}")]
    Tls(anyhow::Error),
    #[error("cannot use Redis at {node}: {cause}")]
    Unusable { node: Address, cause: String },
    #[error("no Redis primary can decide ({0})")]
    Unreachable(String),
    #[error(transparent)]
    Fallback(StoreError),
    #[error("cannot read --redis-auth-file: {0}")]
    AuthFile(std::io::Error),
}

pub struct Discovery {
    seeds: Vec<Address>,
    /// Sentinels may have a login of their own.
    seed_dialer: Dialer,
    /// The name that Sentinels know the primary by.
    watched: Option<String>,
    /// A Cluster's primaries, for when every seed has left it.
    learned: Vec<Address>,
    /// The node that answered last time.
    informant: Option<Open>,
    /// The primary that a Sentinel named last time.
    primary: Option<Open>,
}

type Open = (Address, MultiplexedConnection);

/// What a node says of itself.
enum Role {
    Sentinel,
    Store(Topology),
}

enum Failure {
    Passing(String),
    Lasting(String),
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        if error.kind() == ErrorKind::AuthenticationFailed || error.code() == Some("NOAUTH") {
            Self::Lasting("it wants another user or password than Weir was given".into())
        } else if matches!(error.code(), Some("NOPERM"))
            || error.to_string().contains("switch database")
        {
            Self::Lasting(error.to_string())
        } else {
            Self::Passing(error.to_string())
        }
    }
}

impl Discovery {
    pub fn new(seeds: Vec<Address>, dialer: &Dialer, flags: &RedisSettings) -> Self {
        let watched = flags.redis_sentinel.clone();
        let seed_dialer = match watched {
            Some(_) => dialer.logging_in(flags.redis_sentinel_auth.as_deref()),
            None => dialer.clone(),
        };
        Self { seeds, seed_dialer, watched, learned: Vec::new(), informant: None, primary: None }
    }

    /// Without a Cluster, the seeds are always tried in order, so that all replicas settle on the
    /// same primary. Any node of a Cluster will do, so the one that answered is asked first.
    pub async fn ask(&mut self, dialer: &Dialer) -> Result<Topology, RedisSetupError> {
        let mut open = self.informant.take();
        let informant = open.as_ref().map(|(node, _)| node).filter(|_| !self.learned.is_empty());
        let candidates = informant
            .into_iter()
            .chain(&self.seeds)
            .chain(&self.learned)
            .unique()
            .cloned()
            .collect_vec();

        let mut causes = Vec::new();
        for node in candidates {
            let attempt = async {
                let mut connection = reuse(&mut open, &node, &self.seed_dialer).await?;
                let topology = match (inspect(&node, &mut connection).await?, &self.watched) {
                    (Role::Sentinel, _) => self.follow(&mut connection, dialer).await?,
                    (Role::Store(topology), None) => topology,
                    (Role::Store(_), Some(_)) => {
                        return Err(Failure::Lasting("it is not a Sentinel".into()));
                    }
                };
                Ok((topology, connection))
            };
            match attempt.await {
                Ok((topology, connection)) => {
                    self.learned =
                        if topology.is_cluster() { topology.nodes().to_vec() } else { Vec::new() };
                    self.informant = Some((node, connection));
                    return Ok(topology);
                }
                Err(Failure::Lasting(cause)) => {
                    return Err(RedisSetupError::Unusable { node, cause });
                }
                Err(Failure::Passing(cause)) => causes.push(format!("{node}: {cause}")),
            }
        }
        // With no Sentinel to name another, the primary stays while it says that it is one.
        if let Some((node, mut connection)) = self.primary.take()
            && let Ok(Role::Store(topology)) = inspect(&node, &mut connection).await
        {
            self.primary = Some((node, connection));
            return Ok(topology);
        }
        Err(RedisSetupError::Unreachable(causes.iter().unique().join("; ")))
    }

    /// A Sentinel can be behind the times, so the node that it names is asked too.
    async fn follow(
        &mut self,
        sentinel: &mut MultiplexedConnection,
        dialer: &Dialer,
    ) -> Result<Topology, Failure> {
        let name = match &self.watched {
            Some(name) => name,
            None => self.watched.insert(only_watched(sentinel).await?),
        };
        let mut question = redis::cmd("SENTINEL");
        let named: Option<(String, u16)> =
            question.arg("GET-MASTER-ADDR-BY-NAME").arg(name).query_async(sentinel).await?;
        let (host, port) =
            named.ok_or_else(|| Failure::Passing(format!("it watches no primary `{name}`")))?;
        let node = Address::from(format!("{host}:{port}"));

        let attempt = async {
            let mut connection = reuse(&mut self.primary, &node, dialer).await?;
            let role = inspect(&node, &mut connection).await?;
            self.primary = Some((node.clone(), connection));
            Ok(role)
        };
        let of_primary = |cause| format!("its primary {node}: {cause}");
        match attempt.await {
            Ok(Role::Store(topology)) => Ok(topology),
            Ok(Role::Sentinel) => Err(Failure::Passing(of_primary("it is a Sentinel".into()))),
            Err(Failure::Passing(cause)) => Err(Failure::Passing(of_primary(cause))),
            Err(Failure::Lasting(cause)) => Err(Failure::Lasting(of_primary(cause))),
        }
    }
}

async fn reuse(
    open: &mut Option<Open>,
    node: &Address,
    dialer: &Dialer,
) -> Result<MultiplexedConnection, Failure> {
    match open.take_if(|(known, _)| known == node) {
        Some((_, connection)) => Ok(connection),
        None => Ok(dialer.dial(node).await?),
    }
}

async fn only_watched(sentinel: &mut MultiplexedConnection) -> Result<String, Failure> {
    let watched: Vec<HashMap<String, String>> =
        redis::cmd("SENTINEL").arg("MASTERS").query_async(sentinel).await?;
    let mut names = watched.into_iter().filter_map(|mut it| it.remove("name")).collect_vec();
    if names.len() > 1 {
        let names = names.iter().sorted().join(", ");
        return Err(Failure::Lasting(format!("choose a primary with --redis-sentinel: {names}")));
    }
    names.pop().ok_or(Failure::Passing("it watches no primary".into()))
}

async fn inspect(node: &Address, connection: &mut MultiplexedConnection) -> Result<Role, Failure> {
    let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
    if info.contains_key(&"sentinel_masters") {
        return Ok(Role::Sentinel);
    }
    let field = |name: &str| info.get::<String>(name).unwrap_or_default();

    let version = field("redis_version");
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major < OLDEST_REDIS) {
        return Err(Failure::Lasting(format!(
            "it is version {version}, and Weir needs {OLDEST_REDIS}.0 or later"
        )));
    }
    if field("loading") == "1" {
        return Err(Failure::Passing("it is loading its data".into()));
    }
    if field("role") != "slave" {
        // Fails as the real script would: when memory is full, or the user may not run scripts.
        redis::cmd("EVAL").arg("#!lua\nreturn 1").arg(0).exec_async(connection).await?;
    }
    match (field("cluster_enabled").as_str(), field("role").as_str()) {
        ("1", _) => cluster_slots(node, connection).await.map(Role::Store),
        (_, "slave") => Err(Failure::Passing("it is a replica".into())),
        _ => Ok(Role::Store(Topology::single(node.clone()))),
    }
}

async fn cluster_slots(
    node: &str,
    connection: &mut MultiplexedConnection,
) -> Result<Topology, Failure> {
    let (info, runs): (InfoDict, Vec<Vec<Value>>) = redis::pipe()
        .cmd("CLUSTER")
        .arg("INFO")
        .cmd("CLUSTER")
        .arg("SLOTS")
        .query_async(connection)
        .await?;
    if info.get::<String>("cluster_state").as_deref() != Some("ok") {
        return Err(Failure::Passing("it says that the Cluster is down".into()));
    }
    let slots = runs.iter().map(|run| {
        let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = &run[..] else {
            return None;
        };
        let host: Option<String> = from_redis_value_ref(primary.first()?).ok()?;
        let port = from_redis_value_ref(primary.get(1)?).ok()?;
        Some((
            *first as u16..=*last as u16,
            address_seen_from(node, &host.unwrap_or_default(), port),
        ))
    });
    let slots = slots.collect::<Option<_>>();
    slots.map(Topology::cluster).ok_or(Failure::Passing("its list of slots is unreadable".into()))
}
