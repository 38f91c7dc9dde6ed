//! The history through outages, losses and restarts.

use std::{env, fs, path::PathBuf, sync::atomic::Ordering::SeqCst};

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use rustix::process::Signal;
use weir::limit::Notation;

use crate::support::{
    calls::Service,
    eventually,
    fleet::{fleet, until_charged},
    proxy,
    redis::{Cluster, RedisServer},
    weir::{Weir, replica},
};

const POLICY: &str = "limits: { month: { quota: 1G/month } }";

/// This asks the API, since a command would block the thread on which a proxy runs.
async fn until_requests(weir: &Weir, requests: u64) {
    eventually(&format!("{requests} requests are counted"), async || {
        weir.api("GET usage?by=tenant", "").await.unwrap().json()["rows"][0]["requests"] == requests
    })
    .await;
}

fn unsent_files(weir: &Weir) -> Vec<PathBuf> {
    let files = fs::read_dir(weir.process.path("weir-data")).into_iter().flatten().flatten();
    files.map(|file| file.path()).filter(|it| it.extension() == Some("unsent".as_ref())).collect()
}

fn finding(weir: &Weir, check: &str) -> Option<String> {
    let answer: serde_json::Value = serde_json::from_str(&weir.run("doctor --json").1).unwrap();
    answer["findings"].as_array()?.iter().find(|it| it["check"] == check).map(|it| it.to_string())
}

/// One streamed call, which is reserved on one replica and may be settled on either.
struct Stream {
    number: usize,
    tenant: usize,
    estimate: u64,
    /// This is None if the call is never settled.
    spent: Option<u64>,
    replicas: [usize; 2],
}

impl Stream {
    fn seeded(number: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(number as u64);
        Self {
            number,
            tenant: random.usize(..3),
            estimate: random.u64(1..4_000),
            spent: (random.u8(..10) > 0).then(|| random.u64(..5_000)),
            replicas: [random.usize(..2), random.usize(..2)],
        }
    }

    fn tokens(&self) -> u64 {
        self.spent.unwrap_or(self.estimate)
    }

    /// In millionths of a dollar.
    fn cost(&self) -> u64 {
        (self.tokens() * 3).div_ceil(10)
    }

    async fn send(&self, replica: &Weir, key: &str, amount: u64) {
        let Self { number, tenant, .. } = self;
        let call = format!("tenant=t{tenant} lease={number} | {key}=output #hits={amount}");
        assert!(replica.call(&call).await.allowed());
    }
}

/// Settles the calls of the phase before, and reserves those of this one.
async fn run_phase(replicas: &[Weir], settled: &[Stream], reserved: &[Stream]) {
    let settling = stream::iter(settled).for_each_concurrent(16, async |it| {
        if let Some(spent) = it.spent {
            it.send(&replicas[it.replicas[1]], "spent", spent).await;
        }
    });
    let reserving = stream::iter(reserved)
        .for_each_concurrent(16, |it| it.send(&replicas[it.replicas[0]], "meter", it.estimate));
    tokio::join!(settling, reserving);
}

/// `WEIR_USAGE_CALLS=100000` makes more calls.
#[tokio::test]
async fn it_agrees_with_the_counters_through_an_outage_and_a_restart() {
    let mut cluster = Cluster::start().await;
    let flags = ["--redis", &cluster.url(), "--redis-timeout", "20s"];
    let policy = "meters: { usd: { symbol: $, prices: { output: 0.30/1M } } }\n\
                  limits: { budget: { quota: $1M/year, meter: usd } }";
    let mut replicas = fleet(2, policy, &flags).await;
    let count = env::var("WEIR_USAGE_CALLS").map_or(400, |calls| calls.parse().unwrap());
    let calls = (0..count).map(Stream::seeded).collect_vec();
    let phases = calls.chunks(count / 4).collect_vec();

    run_phase(&replicas, &[], phases[0]).await;
    run_phase(&replicas, phases[0], phases[1]).await;
    for node in &mut cluster.nodes {
        node.stop().await;
    }
    run_phase(&replicas, phases[1], phases[2]).await;
    let restarted = replicas.remove(0).restart(Signal::TERM, &flags).await;
    replicas.insert(0, restarted);
    assert!(!unsent_files(&replicas[0]).is_empty());
    for node in &mut cluster.nodes {
        node.start_again().await;
    }
    run_phase(&replicas, phases[2], phases[3]).await;
    run_phase(&replicas, phases[3], &[]).await;

    let mut lines = vec!["tenant,requests,refusals,output,usd".to_owned()];
    for tenant in 0..3 {
        let own = calls.iter().filter(|call| call.tenant == tenant).collect_vec();
        let [tokens, cost] =
            [Stream::tokens, Stream::cost].map(|of| own.iter().map(|it| of(it)).sum());
        until_charged(&replicas, &format!("t{tenant}"), "budget", cost).await;
        let dollars = Notation { symbol: "$".into(), decimals: 6 }.number(cost);
        lines.push(format!("t{tenant},{},0,{tokens},{dollars}", own.len()));
    }
    replicas[1].until_usage("--by tenant", &lines.iter().map(|line| &**line).collect_vec()).await;
    eventually("the files are gone", async || {
        replicas.iter().all(|it| unsent_files(it).is_empty())
    })
    .await;
}

#[tokio::test]
async fn it_counts_once_when_redis_loses_an_answer_its_latest_writes_or_everything() {
    let mut redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let weir = replica(POLICY, &url).await;
    faults.cut_next_push.store(true, SeqCst);
    weir.passes("tenant=acme", 3).await;
    eventually("an answer is lost", async || !faults.cut_next_push.load(SeqCst)).await;
    until_requests(&weir, 3).await;

    // Redis comes back from a snapshot, which lacks what a failover would.
    redis.tell("SAVE");
    weir.passes("tenant=acme", 4).await;
    until_requests(&weir, 7).await;
    redis.process.signal(Signal::KILL);
    redis.start_again().await;
    until_requests(&weir, 7).await;

    // A replica that has nothing new to send notices a loss too.
    redis.tell("FLUSHALL");
    let is_back = async || !redis.ask::<Vec<String>>("KEYS *:usage:receipt:*").is_empty();
    eventually("the batches are sent again", is_back).await;
    until_requests(&weir, 7).await;
    assert_eq!(weir.metric("weir_history_lost_total").await, Some(0.0));
}

#[tokio::test]
async fn it_waits_through_a_missing_right_and_a_kill_and_the_doctor_says_what_to_grant() {
    let redis = RedisServer::start().await;
    redis.tell("ACL SETUSER default -lpush");
    let weir = replica(POLICY, &redis.url()).await;
    assert!(weir.call("tenant=acme #hits=3").await.allowed());
    eventually("the usage is saved", async || !unsent_files(&weir).is_empty()).await;
    assert_eq!(
        (weir.call("tenant=acme #hits=0").await.remaining(), weir.degraded().await),
        (999_999_997, 0)
    );
    let said = finding(&weir, "history-waiting").unwrap();
    assert!(said.contains("'lpush'") && said.contains("+lpush"), "{said}");
    assert!(weir.run("usage").1.contains("'lpush'"));

    redis.tell("ACL SETUSER default +lpush");
    until_requests(&weir, 3).await;
    assert_eq!((unsent_files(&weir), finding(&weir, "history-waiting")), (vec![], None));

    redis.tell("ACL SETUSER default -lpush");
    weir.call("tenant=acme #hits=2").await;
    eventually("the usage is saved", async || !unsent_files(&weir).is_empty()).await;
    let weir = weir.restart(Signal::KILL, &["--redis", &redis.url()]).await;
    let file = unsent_files(&weir).remove(0);
    let saved = fs::read(&file).unwrap();
    redis.tell("ACL SETUSER default +lpush");
    until_requests(&weir, 5).await;
    assert!(!file.exists());

    // A file that comes back, as from a backup, counts once. A damaged one is reported.
    for (bytes, is_lost) in [(&saved[..], false), (&saved[..9], true)] {
        fs::write(weir.process.path("restored"), bytes).unwrap();
        fs::rename(weir.process.path("restored"), &file).unwrap();
        until_requests(&weir, 5).await;
        assert_eq!((file.exists(), finding(&weir, "history-lost").is_some()), (false, is_lost));
    }
}
