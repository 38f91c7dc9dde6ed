//! Two replicas on a Cluster of three primaries and three replicas, under steady load.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::atomic::Ordering::SeqCst,
    time::Duration,
};

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;
use weir::storage::Key;

use crate::support::{calls::Service, eventually, proxy, redis::Cluster, weir::Weir};

const LIMIT: usize = 100;
/// `all` counts what Redis was charged.
const POLICY: &str = "limits: { hour: 100/hour, all: { quota: 1000/10years } }";
/// The last one calls only one replica.
const CLIENTS: usize = 10;

struct Load {
    replicas: RefCell<[Rc<Weir>; 2]>,
    passed: [Cell<usize>; CLIENTS],
    rounds: Cell<usize>,
}

fn key(client: usize) -> Key {
    Key::new(["api", "tenant", &client.to_string()])
}

async fn replica(cluster: &Cluster, timeout: &str) -> Rc<Weir> {
    let urls = cluster.nodes.iter().map(|node| node.url()).collect::<Vec<_>>().join(",");
    Weir::start(POLICY, &["--redis", &urls, "--redis-timeout", timeout]).await.into()
}

impl Load {
    async fn new(cluster: &Cluster, timeout: &str) -> Self {
        let replicas = [replica(cluster, timeout).await, replica(cluster, timeout).await];
        join_all(replicas.iter().map(|weir| weir.until_it_counts(2))).await;
        Self { replicas: replicas.into(), passed: Default::default(), rounds: Cell::new(0) }
    }

    fn replicas(&self) -> [Rc<Weir>; 2] {
        self.replicas.borrow().clone()
    }

    async fn more_rounds(&self, rounds: usize) {
        let goal = self.rounds.get() + rounds;
        eventually("calls are made", async || self.rounds.get() >= goal).await;
    }

    /// The fault comes with a fifth of each limit used. A call that fails ends the test.
    async fn through(&self, fault: impl Future) {
        let is_over = Cell::new(false);
        let calls = async {
            while !is_over.get() {
                let replicas = self.replicas();
                let round = (0..2 * CLIENTS).map(async |number| {
                    let client = number / 2;
                    let weir = &replicas[if client == CLIENTS - 1 { 0 } else { number % 2 }];
                    let allowed = weir.call(&format!("tenant={client}")).await.allowed();
                    self.passed[client].update(|passed| passed + usize::from(allowed));
                });
                join_all(round).await;
                self.rounds.update(|rounds| rounds + 1);
                sleep(Duration::from_millis(50)).await;
            }
        };
        let events = async {
            self.more_rounds(10).await;
            fault.await;
            for weir in self.replicas() {
                for client in 0..CLIENTS {
                    weir.until_recovered(&format!("tenant={client}")).await;
                }
            }
            self.more_rounds(70).await;
            is_over.set(true);
        };
        tokio::join!(calls, events);
    }

    async fn assert_limits_held(&self) {
        for (client, passed) in self.passed.iter().map(Cell::get).enumerate() {
            let most = if client == CLIENTS - 1 { 2 * LIMIT } else { LIMIT * 11 / 10 };
            assert!((LIMIT..=most).contains(&passed), "{client}: {passed}");
            let usage =
                self.replicas()[0].api(&format!("GET clients/{client}"), "").await.unwrap().json();
            let mut limits = usage["limits"].as_array().unwrap().iter();
            let charged = limits.find(|it| it["name"] == "all").unwrap()["usage"]["used"].as_u64();
            let charged = charged.unwrap() as usize;
            assert!(charged <= passed, "{client} was charged {charged} for {passed}");
        }
    }

    async fn assert_exact(&self) {
        assert_eq!(self.passed.each_ref().map(Cell::get), [LIMIT; CLIENTS]);
        for weir in self.replicas() {
            assert_eq!(weir.degraded().await, 0);
        }
    }
}

async fn a_primary_fails(signal: Signal) {
    let cluster = Cluster::with_replicas().await;
    let load = Load::new(&cluster, "300ms").await;
    let owner = cluster.owner(key(0));
    let fault = async {
        cluster.nodes[owner].process.signal(signal);
        eventually("its replica takes over", async || cluster.nodes[owner + 3].is_primary()).await;
        if signal == Signal::STOP {
            load.more_rounds(10).await;
            cluster.nodes[owner].process.signal(Signal::CONT);
        }
    };
    load.through(fault).await;
    load.assert_limits_held().await;
    assert!(load.replicas()[0].degraded().await > 0);
}

#[tokio::test]
async fn a_primary_is_killed() {
    a_primary_fails(Signal::KILL).await;
}

#[tokio::test]
async fn a_primary_freezes() {
    a_primary_fails(Signal::STOP).await;
}

#[tokio::test]
async fn all_of_redis_is_down_for_thirty_seconds() {
    let mut cluster = Cluster::with_replicas().await;
    let load = Load::new(&cluster, "1s").await;
    let fault = async {
        join_all(cluster.nodes.iter_mut().map(|node| node.stop())).await;
        sleep(Duration::from_secs(30)).await;
        assert!(load.replicas()[0].is_healthy().await);
        join_all(cluster.nodes.iter_mut().map(|node| node.start_again())).await;
    };
    load.through(fault).await;
    load.assert_limits_held().await;
}

#[tokio::test]
async fn connections_are_cut_after_the_script_ran() {
    let cluster = Cluster::with_replicas().await;
    let node = cluster.owner(key(0));
    let (url, faults) = proxy::start(cluster.nodes[node].port).await;
    cluster.announce(node, &url).await;
    let load = Load::new(&cluster, "20s").await;
    let fault = async {
        for _ in 0..5 {
            faults.cut_next_reply.store(true, SeqCst);
            eventually("a reply is cut", async || !faults.cut_next_reply.load(SeqCst)).await;
        }
    };
    load.through(fault).await;
    load.assert_limits_held().await;
}

#[tokio::test]
async fn a_reshard_stays_exact() {
    let cluster = Cluster::with_replicas().await;
    let load = Load::new(&cluster, "20s").await;
    let fault = async {
        for key in (0..CLIENTS).map(key) {
            let (owner, slot) = (cluster.owner(key), key.slot());
            let [from, to, other] = [0, 1, 2].map(|step| &cluster.nodes[(owner + step) % 3]);
            to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.node_id()));
            from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.node_id()));
            from.tell(&format!("MIGRATE 127.0.0.1 {} {} 0 5000", to.port, key.as_str()));
            load.more_rounds(2).await;
            for node in [to, from, other] {
                node.tell(&format!("CLUSTER SETSLOT {slot} NODE {}", to.node_id()));
            }
        }
    };
    load.through(fault).await;
    load.assert_exact().await;
}

#[tokio::test]
async fn a_rolling_restart_stays_exact() {
    let cluster = Cluster::with_replicas().await;
    let load = Load::new(&cluster, "20s").await;
    let fault = async {
        for place in 0..2 {
            let new = replica(&cluster, "20s").await;
            let old = std::mem::replace(&mut load.replicas.borrow_mut()[place], new);
            load.more_rounds(1).await;
            old.process.signal(Signal::TERM);
            eventually("it has stopped", async || old.process.log().contains("stopped")).await;
            load.replicas()[place].until_it_counts(2).await;
        }
    };
    load.through(fault).await;
    load.assert_exact().await;
}

#[tokio::test]
async fn a_dead_shard_affects_its_own_clients_only() {
    let cluster = Cluster::start().await;
    cluster.nodes.iter().for_each(|node| node.tell("CONFIG SET cluster-require-full-coverage no"));
    let weir = replica(&cluster, "1s").await;
    let dead = cluster.owner(key(0));
    let spared = (1..).find(|&client| cluster.owner(key(client)) != dead).unwrap();
    cluster.nodes[dead].process.signal(Signal::STOP);
    let calls = [0, spared].map(|client| format!("tenant={client}"));
    let passed = join_all(calls.iter().map(|call| weir.passes_at_once(call, 150, 10))).await;
    assert_eq!((passed, weir.degraded().await), (vec![LIMIT; 2], 150));
}
