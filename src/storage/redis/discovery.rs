//! Asks Redis what it is: one primary, a Cluster and its slots, or a Sentinel that knows the
//! primary.

use futures_util::future::join_all;
use itertools::Itertools;
use redis::{
    ErrorKind, InfoDict, RedisError, Value, aio::MultiplexedConnection, from_redis_value_ref,
};

use super::{
    RedisSettings, Shared,
    dial::{Address, Connections, Dialer, address_seen_from},
    seeds::{Candidate, Choice},
    sentinel::Sentinels,
    topology::Layout,
};

/// Redis 7 is the first to let a script refuse to start on a replica or when memory is full.
const OLDEST_REDIS: u32 = 7;

#[derive(Debug, thiserror::Error)]
pub enum RedisSetupError {
    #[error(
        "Redis URL {place} {cause}; write redis://[USER:PASSWORD@]HOST[:PORT][/DB], \
         with any special character in the password percent-encoded"
    )]
    BadUrl { place: usize, cause: &'static str },
    #[error("{0}")]
    Regions(String),
    #[error("cannot use TLS to Redis: {0:#}")]
    Tls(anyhow::Error),
    #[error("cannot use Redis at {node}: {cause}")]
    Unusable { node: Address, cause: String },
    #[error("no Redis primary can decide ({0})")]
    Unreachable(String),
    #[error("cannot read --redis-auth-file: {0}")]
    AuthFile(std::io::Error),
    #[error(
        "{} is damaged ({cause}). Move it away; Redis then never gets the usage that this replica \
         had yet to write back.",
        file.display()
    )]
    Damaged { file: std::path::PathBuf, cause: std::io::Error },
}

pub struct Discovery {
    seeds: Vec<Address>,
    /// Sentinels may have a login of their own.
    to_seeds: Connections,
    to_primary: Connections,
    sentinels: Sentinels,
    /// What the seeds turned out to be last time.
    found: Found,
    choice: Choice,
    cluster_epoch: u64,
}

enum Found {
    Nothing,
    Servers,
    /// The primary that they named.
    Sentinels(Address),
    /// The node that answered, and then the primaries, which serve when every seed has left.
    Cluster(Vec<Address>),
}

/// What a node says of itself.
enum Role {
    Sentinel,
    Primary { run_id: String },
    ClusterNode { layout: Layout, epoch: u64 },
}

/// Why a node cannot be used, and whether waiting may mend that.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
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
        let seed_dialer = match flags.redis_sentinel {
            Some(_) => dialer.logging_in(flags.redis_sentinel_auth.as_deref()),
            None => dialer.clone(),
        };
        Self {
            seeds,
            to_seeds: Connections::new(seed_dialer),
            to_primary: Connections::new(dialer.clone()),
            sentinels: Sentinels::new(flags.redis_sentinel.clone()),
            found: Found::Nothing,
            choice: Choice::default(),
            cluster_epoch: 0,
        }
    }

    /// Asks the nodes in turn until one can tell where the keys are.
    pub async fn find_layout(&mut self, shared: &Shared) -> Result<Layout, RedisSetupError> {
        let nodes = match &self.found {
            Found::Servers if self.seeds.len() > 1 => return self.choose_primary(shared).await,
            Found::Cluster(known) => known.iter().chain(&self.seeds).unique().cloned().collect(),
            _ => self.seeds.clone(),
        };
        let mut causes = Vec::new();
        for node in nodes {
            match self.ask(&node, shared).await {
                Ok(_) if matches!(self.found, Found::Servers) && self.seeds.len() > 1 => {
                    return self.choose_primary(shared).await;
                }
                Ok(layout) => {
                    self.to_seeds.keep_only(&[node]);
                    return Ok(layout);
                }
                Err(failure) => causes.push(self.give_up_on(node, failure)?),
            }
        }
        // The Cluster may have been built anew.
        self.cluster_epoch = 0;
        // With no Sentinel to name another, the primary stays while it says that it is one.
        if let Found::Sentinels(primary) = &self.found
            && let Ok(layout) = self.confirm(primary).await
        {
            return Ok(layout);
        }
        Err(RedisSetupError::Unreachable(causes.iter().unique().join("; ")))
    }

    /// Returns the failure in words, or an error if it is one that lasts.
    fn give_up_on(&self, node: Address, failure: Failure) -> Result<String, RedisSetupError> {
        self.to_seeds.forget(&node);
        match failure {
            Failure::Lasting(cause) => Err(RedisSetupError::Unusable { node, cause }),
            Failure::Passing(cause) => Ok(format!("{node}: {cause}")),
        }
    }

    async fn ask(&mut self, node: &Address, shared: &Shared) -> Result<Layout, Failure> {
        let mut connection = self.to_seeds.to(node).await?;
        let (found, layout) = match inspect(node, &mut connection).await? {
            Role::Sentinel => {
                let primary = self.sentinels.primary(&mut connection).await?;
                self.sentinels.listen(node, &self.to_seeds.dialer, &shared.stale);
                (Found::Sentinels(primary.clone()), self.confirm(&primary).await?)
            }
            _ if self.sentinels.watched.is_some() => {
                return Err(Failure::Lasting("it is not a Sentinel".into()));
            }
            Role::Primary { .. } => (Found::Servers, Layout::single(node.clone())),
            // A primary that wakes from a freeze still believes in the layout of before.
            Role::ClusterNode { epoch, .. } if epoch < self.cluster_epoch => {
                return Err(Failure::Passing("it has yet to hear of a failover".into()));
            }
            Role::ClusterNode { layout, epoch } => {
                self.cluster_epoch = epoch;
                (Found::Cluster([vec![node.clone()], layout.nodes()].concat()), layout)
            }
        };
        self.found = found;
        Ok(layout)
    }

    /// Asks the node that a Sentinel has named whether it is a primary, since the Sentinel can be
    /// behind the times.
    async fn confirm(&self, primary: &Address) -> Result<Layout, Failure> {
        self.to_primary.keep_only(std::slice::from_ref(primary));
        let role = async { inspect(primary, &mut self.to_primary.to(primary).await?).await };
        let of_primary = |cause| format!("its primary {primary}: {cause}");
        let failure = match role.await {
            Ok(Role::Primary { .. }) => return Ok(Layout::single(primary.clone())),
            Ok(_) => Failure::Passing(of_primary("it is not a plain Redis".into())),
            Err(Failure::Passing(cause)) => Failure::Passing(of_primary(cause)),
            Err(Failure::Lasting(cause)) => Failure::Lasting(of_primary(cause)),
        };
        self.to_primary.forget(primary);
        Err(failure)
    }

    /// Asks all seeds at once, and chooses among those that are primaries.
    async fn choose_primary(&mut self, shared: &Shared) -> Result<Layout, RedisSetupError> {
        let prefix = &*shared.key_prefix;
        let answers = self.seeds.iter().map(|seed| async {
            let mut connection = self.to_seeds.to(seed).await?;
            let Role::Primary { run_id } = inspect(seed, &mut connection).await? else {
                return Err(Failure::Passing("it is not a plain Redis".into()));
            };
            Ok(Candidate::read(seed.clone(), connection, run_id, prefix).await)
        });
        let (mut candidates, mut causes) = (Vec::new(), Vec::new());
        for (seed, answer) in self.seeds.iter().zip(join_all(answers).await) {
            match answer {
                Ok(candidate) => candidates.push(candidate),
                // A mistake on a server that is not needed must not end the use of another.
                Err(failure) => causes.push(
                    self.give_up_on(seed.clone(), failure).unwrap_or_else(|it| it.to_string()),
                ),
            }
        }
        causes.extend(candidates.iter().map(|it| format!("{}: its data is older", it.address)));
        let chosen = self.choice.choose(candidates, prefix, shared.time.now()).await;
        chosen.map(Layout::single).ok_or_else(|| RedisSetupError::Unreachable(causes.join("; ")))
    }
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
    match (field("cluster_enabled").as_str(), field("role").as_str()) {
        ("1", _) => cluster_slots(node, connection).await,
        (_, "slave") => Err(Failure::Passing("it is a replica".into())),
        _ => Ok(Role::Primary { run_id: field("run_id") }),
    }
}

async fn cluster_slots(
    node: &str,
    connection: &mut MultiplexedConnection,
) -> Result<Role, Failure> {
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
    let slots = slots.ok_or(Failure::Passing("its list of slots is unreadable".into()))?;
    let epoch = info.get("cluster_current_epoch").unwrap_or(0);
    Ok(Role::ClusterNode { layout: Layout::cluster(slots), epoch })
}
