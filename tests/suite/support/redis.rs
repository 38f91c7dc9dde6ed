use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use weir::storage::Key;

use super::{eventually, free_port, process::Process};

pub struct RedisServer {
    pub process: Process,
    pub port: u16,
    pub settings: Vec<String>,
}

fn command(port: u16, settings: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    command.args(["--repl-diskless-sync-delay", "0"]).args(settings);
    command
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::start_on(free_port(), &[]).await
    }

    pub async fn start_on(port: u16, settings: &[&str]) -> Self {
        let process = Process::start(&mut command(port, settings), tempfile::tempdir().unwrap());
        let server =
            Self { process, port, settings: settings.iter().map(|it| it.to_string()).collect() };
        server.until_up().await;
        server
    }

    pub async fn start_replica(&self) -> Self {
        Self::start_on(free_port(), &["--replicaof", "127.0.0.1", &self.port.to_string()]).await
    }

    async fn until_up(&self) {
        eventually("Redis is up", async || self.process.log().contains("Ready to accept")).await;
    }

    /// Keeps its data for `start_again`.
    pub async fn stop(&mut self) {
        self.try_ask::<()>("SHUTDOWN SAVE NOW").unwrap_err();
        self.process.exit_status().await;
    }

    pub async fn start_again(&mut self) {
        self.process.start_again(&mut command(self.port, &self.settings)).await;
        self.until_up().await;
    }

    pub fn is_primary(&self) -> bool {
        self.ask::<String>("INFO replication").contains("role:master")
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn try_ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
    }

    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_ask(command).unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    pub fn tell(&self, command: &str) {
        self.ask::<redis::Value>(command);
    }

    /// All but the usage history and the sorted sets, which are the console's score boards, the
    /// heartbeats and the markers.
    pub fn keys(&self) -> Vec<String> {
        let keys = self.ask::<Vec<String>>("KEYS *").into_iter();
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        let mut kind =
            |key: &str| redis::cmd("TYPE").arg(key).query::<String>(&mut connection).unwrap();
        keys.filter(|key| !key.contains(":usage:") && kind(key) != "zset").collect()
    }

    /// Each run of one slot reads its keys with one MGET.
    pub fn script_runs(&self) -> u64 {
        let stats: String = self.ask("INFO commandstats");
        let calls = |line: &str| {
            line.strip_prefix("cmdstat_mget")?.split(['=', ',']).nth(1)?.parse::<u64>().ok()
        };
        stats.lines().filter_map(calls).sum()
    }

    pub fn node_id(&self) -> String {
        self.ask("CLUSTER MYID")
    }
}

/// A Sentinel, and the primary and replica that it watches as `main`.
pub struct Sentinel {
    pub sentinel: RedisServer,
    pub primary: RedisServer,
    pub replica: RedisServer,
}

impl Sentinel {
    /// Starts a Sentinel alone, with these lines in its settings.
    pub async fn start(settings: &str) -> RedisServer {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let settings = format!("bind 127.0.0.1\nport {port}\n{settings}");
        std::fs::write(folder.path().join("sentinel.conf"), settings).unwrap();
        let process = Process::start(
            Command::new("redis-server").args(["sentinel.conf", "--sentinel"]),
            folder,
        );
        eventually("the Sentinel is up", async || process.log().contains("+monitor")).await;
        RedisServer { process, port, settings: Vec::new() }
    }

    pub async fn with_pair() -> Self {
        let primary = RedisServer::start().await;
        let replica = primary.start_replica().await;
        let is_in_step =
            async || replica.ask::<String>("INFO replication").contains("master_link_status:up");
        eventually("the replica is in step", is_in_step).await;
        let watch = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000",
            primary.port
        );
        let sentinel = Self::start(&watch).await;
        eventually("the replica is known", async || sentinel.process.log().contains("+slave"))
            .await;
        Self { sentinel, primary, replica }
    }
}

/// Three primaries, and then any replicas.
pub struct Cluster {
    pub nodes: Vec<RedisServer>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::of(3, "15000").await
    }

    /// It fails over within seconds.
    pub async fn with_replicas() -> Self {
        let cluster = Self::of(6, "2000").await;
        for (primary, replica) in cluster.nodes.iter().zip(&cluster.nodes[3..]) {
            let follow = format!("CLUSTER REPLICATE {}", primary.node_id());
            eventually("the replica follows", async || replica.try_ask::<()>(&follow).is_ok())
                .await;
        }
        let is_in_step = |node: &RedisServer| {
            node.ask::<String>("CLUSTER NODES").matches("slave").count() == 3
                && !node.ask::<String>("INFO replication").contains("master_link_status:down")
        };
        eventually("the replicas are in step", async || cluster.nodes.iter().all(is_in_step)).await;
        cluster
    }

    async fn of(count: usize, node_timeout: &str) -> Self {
        let mut nodes: Vec<RedisServer> = Vec::new();
        for number in 0..count {
            let bus = free_port().to_string();
            let settings = [
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                &bus,
                "--cluster-node-timeout",
                node_timeout,
            ];
            let node = RedisServer::start_on(free_port(), &settings).await;
            node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {}", number + 1));
            if let Some(slots) = ["0 5460", "5461 10922", "10923 16383"].get(number) {
                node.tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            }
            for other in &nodes {
                other.tell(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
            }
            nodes.push(node);
        }
        let cluster = Self { nodes };
        cluster.until_up().await;
        cluster
    }

    pub async fn until_up(&self) {
        let is_up =
            |node: &RedisServer| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
        eventually("the Cluster is up", async || self.nodes.iter().all(is_up)).await;
    }

    /// The place of the node that has this key.
    pub fn owner(&self, key: Key) -> usize {
        let exists = format!("EXISTS {}", key.as_str());
        self.nodes.iter().position(|node| node.try_ask::<u64>(&exists).is_ok()).unwrap()
    }

    /// Has the Cluster list a node under the port of this URL.
    pub async fn announce(&self, node: usize, url: &str) {
        let port = url.rsplit(':').next().unwrap();
        self.nodes[node].tell(&format!("CONFIG SET cluster-announce-port {port}"));
        let is_known =
            |node: &RedisServer| node.ask::<String>("CLUSTER NODES").contains(&format!(":{port}@"));
        eventually("the new port is known", async || self.nodes.iter().all(is_known)).await;
    }

    /// Of one node. Weir finds the others.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    pub fn script_runs(&self) -> u64 {
        self.nodes.iter().map(RedisServer::script_runs).sum()
    }
}
