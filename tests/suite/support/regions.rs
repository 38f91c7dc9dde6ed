//! Several regions, each with a real Redis that the others reach through a proxy.

use std::sync::{Arc, LazyLock, atomic::Ordering::SeqCst};

use futures_util::future::join_all;
use itertools::Itertools;
use tokio::runtime::{Builder, Runtime};

use super::{
    eventually,
    fleet::until_charged,
    proxy::{self, Faults},
    redis::RedisServer,
    weir::Weir,
};

pub const NAMES: [&str; 3] = ["eu", "us", "asia"];

/// The proxies have a thread of their own, so that they go on while a test waits for a command.
static PROXIES: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// The way from one region to another's Redis.
struct Link {
    from: usize,
    to: usize,
    url: String,
    faults: Arc<Faults>,
}

/// The regions' Redis servers, and the network between them. Regions go by their place in [`NAMES`].
pub struct Network {
    pub servers: Vec<RedisServer>,
    links: Vec<Link>,
}

impl Network {
    pub async fn start(regions: usize) -> Self {
        let servers = join_all((0..regions).map(|_| RedisServer::start())).await;
        let mut links = Vec::new();
        for (from, to) in itertools::iproduct!(0..regions, 0..regions).filter(|(a, b)| a != b) {
            let (url, faults) = PROXIES.spawn(proxy::start(servers[to].port)).await.unwrap();
            links.push(Link { from, to, url, faults });
        }
        Self { servers, links }
    }

    /// Makes each round trip between two regions take so many milliseconds more.
    pub fn set_delay(&self, between: [usize; 2], millis: u64) {
        let links = self.links.iter().filter(|it| between.contains(&it.from));
        for link in links.filter(|it| between.contains(&it.to)) {
            link.faults.delay.store(millis, SeqCst);
        }
    }

    /// Cuts a region off from all others, or connects it again.
    pub fn set_cut_off(&self, region: usize, is_cut_off: bool) {
        for link in self.links.iter().filter(|it| it.from == region || it.to == region) {
            link.faults.is_partitioned.store(is_cut_off, SeqCst);
        }
    }

    /// Starts a replica in one region, with these further flags.
    pub async fn replica(&self, region: usize, policy: &str, more: &[&str]) -> Weir {
        let links = self.links.iter().filter(|link| link.from == region);
        let peers = links.map(|link| format!("{}={}", NAMES[link.to], link.url)).join(",");
        let own = self.servers[region].url();
        let flags = ["--region", NAMES[region], "--redis", &own, "--peer", &peers, "--workers=1"];
        Weir::start(policy, &[&flags, more].concat()).await
    }

    /// Starts a replica in each region, and waits until all hear each other.
    pub async fn one_replica_each(&self, policy: &str, more: &[&str]) -> Vec<Weir> {
        let regions = 0..self.servers.len();
        let replicas = join_all(regions.map(|region| self.replica(region, policy, more))).await;
        until_all_hear(&replicas, self.servers.len() - 1).await;
        replicas
    }
}

impl Weir {
    pub async fn peers_heard(&self) -> usize {
        let metrics = self.metrics().await;
        metrics.lines().filter(|it| it.starts_with("weir_region_up{") && it.ends_with(" 1")).count()
    }
}

/// Waits until each of these replicas hears just so many peers.
pub async fn until_all_hear(replicas: &[Weir], peers: usize) {
    for weir in replicas {
        eventually(&format!("{peers} peers are heard"), async || weir.peers_heard().await == peers)
            .await;
    }
}

/// Waits until every replica counts this much of the tenant's limit `month`.
pub async fn until_month_is(replicas: &[Weir], tenant: &str, amount: u64) {
    until_charged(replicas, tenant, "month", amount).await;
}
