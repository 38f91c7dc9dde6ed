//! Charges reach the other regions, once.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use super::{PATIENT, POLICY, network};
use crate::support::{
    calls::Service,
    eventually,
    fleet::until_charged,
    redis::{Cluster, RedisServer},
    regions::{until_all_hear, until_month_is},
    weir::{Weir, command},
};

#[tokio::test]
async fn charges_refunds_and_settlements_reach_a_redis_and_a_cluster() {
    let (redis, cluster) = tokio::join!(RedisServer::start(), Cluster::start());
    let peers = format!("--peer=eu={},us={}", redis.url(), cluster.url());
    let start = async |(name, url): (&str, String)| {
        Weir::start(POLICY, &["--region", name, "--redis", &url, &peers, PATIENT[0]]).await
    };
    let both = join_all([("eu", redis.url()), ("US", cluster.url())].map(start)).await;
    until_all_hear(&both, 1).await;
    let [eu, us] = [&both[0], &both[1]];

    assert_eq!(tokio::join!(eu.passes("tenant=a", 30), us.passes("tenant=a", 12)), (30, 12));
    for limit in ["month", "hour", "bucket"] {
        until_charged(&both, "a", limit, 42).await;
    }
    assert_eq!((eu.used("a", "local").await.0, us.used("a", "local").await.0), (30, 12));

    us.call("tenant=a #refund=10").await;
    for limit in ["month", "hour", "bucket"] {
        until_charged(&both, "a", limit, 32).await;
    }

    // An estimate is settled in the region that did not make it.
    eu.call("tenant=b lease=x | meter=tokens #hits=600").await;
    until_charged(&both, "b", "tokens", 600).await;
    us.call("tenant=b lease=x | spent=tokens #hits=250").await;
    until_charged(&both, "b", "tokens", 250).await;

    // A retry that reaches another region counts once, also in the usage history.
    for weir in &both {
        weir.v1("check", "retried", json!({ "idempotency_key": "once" }), "30s").await;
        until_month_is(&both, "retried", 1).await;
    }
    us.call("tenant=then").await;
    let usage = || eu.run("usage --csv --by tenant").1;
    eventually("the history has both", async || {
        usage().contains("then,1,") && usage().contains("retried,")
    })
    .await;
    assert!(usage().contains("retried,1,"), "{}", usage());

    // A refused call costs nothing anywhere.
    assert!(eu.call("tenant=c #hits=2999").await.allowed());
    until_month_is(&both, "c", 2999).await;
    assert_eq!(us.passes("tenant=c", 5).await, 1);
    until_month_is(&both, "c", 3000).await;
    assert!(!eu.call("tenant=c").await.allowed());

    us.tell("reset c month");
    until_month_is(&both, "c", 0).await;
}

#[tokio::test]
async fn a_replica_that_is_killed_while_it_applies_charges_neither_loses_nor_repeats_any() {
    let network = network(2).await;
    network.set_delay([0, 1], 40);
    let mut replicas = network.one_replica_each(POLICY, &PATIENT).await;
    let (killed, is_done) = (replicas.pop().unwrap(), AtomicBool::new(false));
    replicas.push(network.replica(1, POLICY, &PATIENT).await);

    let call = async |tenant: &str| {
        let mut admitted = 0;
        while !is_done.load(SeqCst) {
            admitted += replicas[0].passes(&format!("tenant={tenant}"), 5).await as u64;
        }
        admitted
    };
    let kill = async {
        eventually("charges are applied", async || killed.used("a", "month").await.0 > 20).await;
        killed.process.signal(Signal::KILL);
        let (before, _) = replicas[0].used("a", "month").await;
        eventually("more is admitted", async || {
            replicas[0].used("a", "month").await.0 > before + 20
        })
        .await;
        is_done.store(true, SeqCst);
    };
    let (a, b, ()) = tokio::join!(call("a"), call("b"), kill);
    until_month_is(&replicas, "a", a).await;
    until_month_is(&replicas, "b", b).await;
}

#[tokio::test]
async fn retries_of_another_regions_call_are_not_billed_where_it_takes_a_lease() {
    let policy = "limits: { month: { quota: 3000/month } }\nshared: { pool: { concurrent: 9 } }";
    let network = network(2).await;
    let both = network.one_replica_each(policy, &PATIENT).await;
    for weir in [&both[0], &both[1], &both[1]] {
        let call = json!({ "idempotency_key": "once", "lease": "one" });
        weir.v1("acquire", "retried", call, "30s").await;
        until_month_is(&both, "retried", 1).await;
    }
    both[1].call("tenant=then").await;
    let usage = || both[0].run("usage --csv --by tenant").1;
    let has_both = async || usage().contains("then,1,") && usage().contains("retried,");
    eventually("the history has both", has_both).await;
    assert!(usage().contains("retried,1,"), "{}", usage());
}

#[tokio::test]
async fn a_peer_that_is_not_set_up_in_turn_is_named_with_the_cause() {
    let network = network(2).await;
    let wrong_url = format!("--peer=asia={}", network.servers[1].url());
    let flags = [&wrong_url, PATIENT[0]];
    let (eu, _us) =
        tokio::join!(network.replica(0, POLICY, &flags), network.replica(1, POLICY, &PATIENT));
    let says_why = async || eu.run("doctor").1.contains("its URL leads to the Redis of region us");
    eventually("the doctor says why", says_why).await;
    assert!(eu.call("tenant=a #hits=3000").await.allowed(), "it has no part in the limits");
}

#[test]
fn a_mistake_in_the_flags_is_named_and_shows_no_password() {
    let mistakes = [
        ("--redis x --peer us=redis://h", "--region"),
        ("--region eu --peer us=redis://h", "--redis"),
        ("--redis 127.0.0.1:1 --region e.u --peer us=h", "`e.u` cannot name a region"),
        (
            "--redis 127.0.0.1:1 --region eu --peer redis://:hush@h",
            "a region's name before its URL",
        ),
        ("--redis 127.0.0.1:1 --region eu --peer us=http://:hush@h", "--peer us"),
    ];
    let policy = concat!(env!("CARGO_MANIFEST_DIR"), "/config");
    for (flags, cause) in mistakes {
        let mut serve = command();
        let output = serve.args(["serve", "--policy", policy]).args(flags.split(' ')).output();
        let said = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(said.contains(cause) && !said.contains("hush"), "{flags}: {said}");
    }
}
