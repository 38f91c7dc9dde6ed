//! Asks Redis what it is: one primary, or a Cluster and its slots.

use itertools::Itertools;
use redis::{
    ErrorKind, InfoDict, RedisError, Value, aio::MultiplexedConnection, from_redis_value_ref,
};

use super::{
    dial::{Address, Dialer, address_seen_from},
    topology::Topology,
};

/// The first to let a script refuse to start on a replica or when memory is full.
const OLDEST_REDIS: u32 = 7;

#[derive(Debug, thiserror::Error)]
pub enum RedisSetupError {
    #[error(
        "Redis URL {place} {cause}; write redis://[USER:PASSWORD@]HOST[:PORT][/DB], \
         with any special character in the password percent-encoded"
    )]
    BadUrl { place: usize, cause: &'static str },
    #[error("cannot use Redis at {node}: {cause}")]
    Unusable { node: Address, cause: String },
    #[error("no Redis primary can decide ({0})")]
    Unreachable(String),
}

pub struct Discovery {
    seeds: Vec<Address>,
    /// A Cluster's primaries, for when every seed has left it.
    learned: Vec<Address>,
    /// The node that answered last time.
    informant: Option<(Address, MultiplexedConnection)>,
}

enum Failure {
    Passing(String),
    Lasting(String),
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        if error.kind() == ErrorKind::AuthenticationFailed || error.code() == Some("NOAUTH") {
            Self::Lasting("it wants another user or password than the URL gives".into())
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
    pub fn new(seeds: Vec<Address>) -> Self {
        Self { seeds, learned: Vec::new(), informant: None }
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
                let mut connection = match open.take_if(|(known, _)| *known == node) {
                    Some((_, connection)) => connection,
                    None => dialer.dial(&node).await?,
                };
                Ok((inspect(&node, &mut connection).await?, connection))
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
        Err(RedisSetupError::Unreachable(causes.iter().unique().join("; ")))
    }
}

async fn inspect(
    node: &Address,
    connection: &mut MultiplexedConnection,
) -> Result<Topology, Failure> {
    let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
    let field = |name: &str| info.get::<String>(name).unwrap_or_default();

    let version = field("redis_version");
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major < OLDEST_REDIS) {
        return Err(Failure::Lasting(format!(
            "it is version {version}, and Weir needs {OLDEST_REDIS}.0 or later"
        )));
    }
    if info.contains_key(&"sentinel_masters") {
        return Err(Failure::Lasting(
            "it is a Sentinel, which this version does not support".into(),
        ));
    }
    if field("loading") == "1" {
        return Err(Failure::Passing("it is loading its data".into()));
    }
    if field("role") != "slave" {
        // Fails as the real script would: when memory is full, or the user may not run scripts.
        redis::cmd("EVAL").arg("#!lua\nreturn 1").arg(0).exec_async(connection).await?;
    }
    match (field("cluster_enabled").as_str(), field("role").as_str()) {
        ("1", _) => cluster_slots(node, connection).await,
        (_, "slave") => Err(Failure::Passing("it is a replica".into())),
        _ => Ok(Topology::single(node.clone())),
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
