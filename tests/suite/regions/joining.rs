//! A region copies its peers' counters when it is new, has been away, or has lost data.

use std::time::Duration;

use rustix::process::Signal;
use tokio::time::sleep;

use super::{PATIENT, POLICY, network};
use crate::support::{
    calls::Service,
    eventually,
    fleet::until_charged,
    redis::{Cluster, RedisServer},
    regions::{until_all_hear, until_month_is},
    weir::Weir,
};

async fn until_joined(replicas: &[Weir]) {
    until_all_hear(replicas, 1).await;
    for weir in replicas {
        eventually("it has joined", async || !weir.run("doctor").1.contains("been copied")).await;
    }
}

#[tokio::test]
async fn a_new_region_joins_with_all_that_was_counted_and_stored_before() {
    let network = network(2).await;
    let mut alone = Weir::start(POLICY, &["--redis", &network.servers[0].url(), PATIENT[0]]).await;
    alone.tell("tenant set acme --tier pro");
    alone.tell("credit acme credits 7 --id first");
    assert_eq!(alone.passes("tenant=acme", 25).await, 25);
    alone.process.signal(Signal::TERM);
    alone.process.exit_status().await;

    let both = network.one_replica_each(POLICY, &PATIENT).await;
    until_month_is(&both, "acme", 25).await;
    assert_eq!(both[1].used("acme", "local").await.0, 0);
    eventually("the tenant is known", async || both[1].tell("tenant list").contains("pro")).await;
    assert!(both[1].call("tenant=acme case=images | meter=images #hits=7").await.allowed());
    until_month_is(&both, "acme", 26).await;
    until_charged(&both, "acme", "credits", 7).await;
    assert!(!both[0].call("tenant=acme case=images | meter=images #hits=1").await.allowed());
}

#[tokio::test]
async fn a_region_that_was_taken_out_gets_what_it_has_missed() {
    let network = network(2).await;
    let both = network.one_replica_each(POLICY, &PATIENT).await;
    until_joined(&both).await;
    both[1].call("tenant=acme #hits=100").await;
    until_month_is(&both, "acme", 100).await;
    drop(both);

    let alone = Weir::start(POLICY, &["--redis", &network.servers[0].url(), PATIENT[0]]).await;
    alone.call("tenant=acme #hits=800").await;
    // A shorter absence passes for a restart.
    sleep(Duration::from_secs(30)).await;
    drop(alone);

    until_month_is(&network.one_replica_each(POLICY, &PATIENT).await, "acme", 900).await;
}

#[tokio::test]
async fn a_cluster_whose_shards_are_emptied_gets_its_counters_back_from_a_peer() {
    let (redis, cluster) = tokio::join!(RedisServer::start(), Cluster::start());
    let peers = format!("--peer=eu={},us={}", redis.url(), cluster.url());
    let start = async |name: &str, url: String| {
        Weir::start(POLICY, &["--region", name, "--redis", &url, &peers, PATIENT[0]]).await
    };
    let mut both = [start("eu", redis.url()).await, start("us", cluster.url()).await];
    until_joined(&both).await;
    let tenants = (0..12).map(|number| format!("t{number}"));
    for tenant in tenants.clone() {
        both[0].call(&format!("tenant={tenant} #hits=900")).await;
        until_month_is(&both, &tenant, 900).await;
    }

    // The new replica has no copies of the counters. The shard with the progress loses nothing.
    both[1] = start("us", cluster.url()).await;
    until_joined(&both).await;
    let has_progress = |node: &&RedisServer| node.keys().iter().any(|it| it.contains(":progress:"));
    cluster.nodes.iter().filter(|node| !has_progress(node)).for_each(|node| node.tell("FLUSHALL"));
    // The copy waits for the minute in which the replicas put back what they know.
    sleep(Duration::from_secs(55)).await;
    for tenant in tenants {
        until_month_is(&both, &tenant, 900).await;
    }
}
