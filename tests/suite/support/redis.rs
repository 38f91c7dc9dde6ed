use std::process::Command;

use redis::{FromRedisValue, RedisResult};

use super::{eventually, free_port, process::Process};

pub struct RedisServer {
    pub process: Process,
    pub port: u16,
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::start_on(free_port(), &[]).await
    }

    pub async fn start_on(port: u16, settings: &[&str]) -> Self {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        command.args(["--repl-diskless-sync-delay", "0"]).args(settings);
        let process = Process::start(&mut command, tempfile::tempdir().unwrap());
        eventually("Redis is up", async || process.log().contains("Ready to accept")).await;
        Self { process, port }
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

    /// All but the console's score boards.
    pub fn keys(&self) -> Vec<String> {
        let keys = self.ask::<Vec<String>>("KEYS *").into_iter();
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        let mut kind =
            |key: &str| redis::cmd("TYPE").arg(key).query::<String>(&mut connection).unwrap();
        keys.filter(|key| kind(key) != "zset").collect()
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

/// Three primaries.
pub struct Cluster {
    pub nodes: Vec<RedisServer>,
}

impl Cluster {
    pub async fn start() -> Self {
        let mut nodes: Vec<RedisServer> = Vec::new();
        for (epoch, slots) in [(1, "0 5460"), (2, "5461 10922"), (3, "10923 16383")] {
            let bus = free_port().to_string();
            let node = RedisServer::start_on(
                free_port(),
                &["--cluster-enabled", "yes", "--cluster-port", &bus],
            )
            .await;
            node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
            node.tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            nodes.iter().for_each(|other| {
                other.tell(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port))
            });
            nodes.push(node);
        }
        let is_up =
            |node: &RedisServer| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
        eventually("the Cluster is up", async || nodes.iter().all(is_up)).await;
        Self { nodes }
    }

    /// Of one node. Weir finds the others.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    pub fn script_runs(&self) -> u64 {
        self.nodes.iter().map(RedisServer::script_runs).sum()
    }
}
