//! Redis comes back empty or behind, and the replicas put back what they know.

use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::support::{
    calls::Service,
    eventually,
    fleet::{fleet, until_charged},
    redis::{Cluster, RedisServer},
    weir::{Weir, replica},
};

const POLICY: &str = "limits: { month: { quota: 1000/10years }, day: 5000/day, bucket: { rate: 1/week, burst: 2000 } }";

async fn assert_charged(replicas: &[Weir], tenant: &str, amount: u64) {
    for limit in ["month", "day", "bucket"] {
        until_charged(replicas, tenant, limit, amount).await;
    }
}

#[tokio::test]
async fn usage_is_put_back_once_into_a_redis_that_restarts_empty() {
    let mut redis = RedisServer::start().await;
    let replicas = fleet(3, POLICY, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    for (weir, hits) in replicas.iter().zip([400, 300, 300]) {
        for tenant in ["spent", "idle", "reset"] {
            assert!(weir.call(&format!("tenant={tenant} #hits={hits}")).await.allowed());
        }
        weir.call("tenant=goes-on #hits=100").await;
    }
    replicas[0].tell("reset reset");

    redis.process.signal(Signal::KILL);
    redis.process.exit_status().await;
    assert!(replicas[0].call("tenant=goes-on #hits=7").await.allowed());
    redis.start_again().await;
    for weir in &replicas {
        eventually("the loss is logged", async || {
            weir.process.log().contains("has come back empty")
        })
        .await;
        until_put_back(weir).await;
    }
    let newcomer = [replica(POLICY, &redis.url()).await];
    for (tenant, used) in [("idle", 1000), ("spent", 1000), ("goes-on", 307), ("reset", 0)] {
        assert_charged(&newcomer, tenant, used).await;
    }
    assert!(!newcomer[0].call("tenant=spent").await.allowed());
}

#[tokio::test]
async fn usage_is_put_back_after_a_flush_under_calls() {
    let redis = RedisServer::start().await;
    let replicas = fleet(2, POLICY, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    for weir in &replicas {
        weir.call("tenant=idle #hits=300").await;
        weir.call("tenant=busy #hits=300").await;
    }
    redis.tell("FLUSHALL");
    for weir in &replicas {
        weir.call("tenant=busy #hits=0").await;
    }
    assert_charged(&replicas, "idle", 600).await;
    assert_charged(&replicas, "busy", 600).await;
}

#[tokio::test]
async fn an_old_primary_that_comes_back_is_not_used_again() {
    let mut first = RedisServer::start().await;
    let second = first.start_replica().await;
    let urls = format!("{},{}", first.url(), second.url());
    let mut replicas = fleet(2, POLICY, &["--redis", &urls, "--redis-timeout", "20s"]).await;
    replicas[0].call("tenant=a #hits=100").await;
    eventually("the replica has the usage", async || !second.keys().is_empty()).await;

    first.stop().await;
    second.tell("REPLICAOF NO ONE");
    replicas[0].until_recovered("tenant=a").await;
    // For a moment after an outage, a replica still holds calls to its share.
    eventually("the outage is over", async || {
        let log = replicas[0].process.log();
        !log.contains("deciding without Redis") || log.contains("Redis decides all calls again")
    })
    .await;
    replicas[0].call("tenant=a #hits=500").await;
    first.start_again().await;
    replicas.push(replica(POLICY, &urls).await);
    let checks = || first.ask::<String>("INFO commandstats").contains("cmdstat_zrevrange");
    eventually("the old primary has been looked at", async || checks()).await;
    for weir in &replicas {
        assert!(weir.call("tenant=a #hits=100").await.allowed());
    }
    assert_charged(&replicas, "a", 900).await;
    assert_eq!(first.script_runs(), 0);
}

#[tokio::test]
async fn a_call_that_is_on_its_way_to_an_old_primary_is_charged_on_the_new_one() {
    let mut first = RedisServer::start().await;
    let second = first.start_replica().await;
    let urls = format!("{},{}", first.url(), second.url());
    let replicas = fleet(1, POLICY, &["--redis", &urls, "--redis-timeout", "20s"]).await;
    let weir = &replicas[0];

    // The replica sleeps through the failover, and gets a call before it has checked Redis again.
    weir.process.signal(Signal::STOP);
    first.stop().await;
    second.tell("REPLICAOF NO ONE");
    let other = replica(POLICY, &urls).await;
    other.call("tenant=a #hits=500").await;
    first.start_again().await;
    let wake = async {
        sleep(Duration::from_millis(50)).await;
        weir.process.signal(Signal::CONT);
    };
    let (answer, ()) = tokio::join!(weir.call("tenant=a #hits=100"), wake);
    assert!(answer.allowed());
    assert_charged(&[other], "a", 600).await;
}

/// Waits until the replica has found that Redis came back empty, and has put back what it knows.
async fn until_put_back(weir: &Weir) {
    eventually("usage is put back", async || weir.process.log().contains("put back the usage"))
        .await;
}

#[tokio::test]
async fn a_client_that_comes_after_a_loss_has_lost_nothing() {
    let mut redis = RedisServer::start().await;
    let replicas = fleet(1, POLICY, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    let weir = &replicas[0];
    weir.call("tenant=old").await;
    redis.stop().await;
    redis.start_again().await;
    until_put_back(weir).await;
    assert_charged(&replicas, "old", 1).await;

    // The replica looks for lost usage twice a second.
    for tenant in 0..6 {
        weir.call(&format!("tenant={tenant}")).await;
        sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(weir.process.log().matches("put back the usage").count(), 1);
}

#[tokio::test]
async fn what_a_new_replica_admits_on_an_empty_redis_is_not_taken_for_what_survived() {
    let mut redis = RedisServer::start().await;
    let replicas = fleet(1, POLICY, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    replicas[0].call("tenant=a #hits=400").await;
    replicas[0].process.signal(Signal::STOP);
    redis.stop().await;
    redis.start_again().await;
    let newcomer = [replica(POLICY, &redis.url()).await];
    assert!(newcomer[0].call("tenant=a #hits=300").await.allowed());
    replicas[0].process.signal(Signal::CONT);
    assert_charged(&newcomer, "a", 700).await;
}

#[tokio::test]
async fn a_reset_through_a_replica_that_never_saw_the_key_outlives_a_loss() {
    let mut redis = RedisServer::start().await;
    let policy = "limits: { month: { quota: 10/10years, per: [user] } }";
    let replicas = fleet(2, policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    assert!(replicas[0].call("tenant=a user=u #hits=10").await.allowed());
    replicas[1].tell("reset a");
    redis.stop().await;
    redis.start_again().await;
    join_all(replicas.iter().map(until_put_back)).await;
    assert_eq!(replica(policy, &redis.url()).await.passes("tenant=a user=u", 20).await, 10);
}

/// This permission keeps Weir's checks from finding a Cluster's layout, and lets calls through.
const NO_LAYOUT: &str = "-cluster|slots";

/// Asserts that 100 more hits are decided without Redis while the checks fail, and count once later.
async fn assert_calls_wait_for_a_check(replicas: &[Weir], cluster: &Cluster) {
    assert!(replicas[0].call("tenant=a #hits=100").await.allowed());
    assert_eq!(replicas[0].degraded().await, 1);
    cluster.nodes.iter().for_each(|node| node.tell("ACL SETUSER default +@all"));
    assert_charged(replicas, "a", 600).await;
}

#[tokio::test]
async fn a_restarted_node_gets_no_call_until_a_check_has_seen_it() {
    let mut cluster = Cluster::start().await;
    let replicas = fleet(1, POLICY, &["--redis", &cluster.url(), "--redis-timeout", "20s"]).await;
    replicas[0].call("tenant=a #hits=500").await;
    for node in &mut cluster.nodes {
        node.process.signal(Signal::KILL);
        node.process.exit_status().await;
        let user = ["--user", "default", "on", "nopass", "~*", "&*", "+@all", NO_LAYOUT];
        node.settings.extend(user.map(String::from));
        node.start_again().await;
    }
    cluster.until_up().await;
    assert_calls_wait_for_a_check(&replicas, &cluster).await;
}

#[tokio::test]
async fn a_promoted_node_gets_no_call_until_a_check_has_seen_it() {
    let cluster = Cluster::with_replicas().await;
    let replicas = fleet(1, POLICY, &["--redis", &cluster.url(), "--redis-timeout", "20s"]).await;
    replicas[0].call("tenant=a #hits=500").await;
    cluster.nodes.iter().for_each(|node| node.tell(&format!("ACL SETUSER default {NO_LAYOUT}")));
    for (old, new) in cluster.nodes.iter().zip(&cluster.nodes[3..]) {
        new.tell("CLUSTER FAILOVER TAKEOVER");
        eventually("the old primary has stepped down", async || !old.is_primary()).await;
    }
    assert_calls_wait_for_a_check(&replicas, &cluster).await;
}

#[tokio::test]
async fn a_refund_that_survived_is_not_undone_by_an_older_copy() {
    let mut redis = RedisServer::start().await;
    let replicas = fleet(2, POLICY, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    // The first replica's checks end here, so it cannot tell that its copy has survived.
    replicas[0].call("tenant=a #hits=500").await;
    replicas[0].process.signal(Signal::STOP);
    replicas[1].call("tenant=a #refund=400").await;
    // After two more checks, the second replica's marker shows that its refund has been saved.
    sleep(Duration::from_secs(4)).await;
    redis.tell("SAVE");
    redis.stop().await;
    redis.start_again().await;
    replicas[0].process.signal(Signal::CONT);
    until_put_back(&replicas[0]).await;
    assert_charged(&replicas, "a", 100).await;
}
