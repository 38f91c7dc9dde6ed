//! Redis comes back empty or behind, and the replicas put back what they know.

use rustix::process::Signal;

use crate::support::{
    calls::Service,
    eventually,
    fleet::{fleet, until_charged},
    redis::RedisServer,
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
        eventually("usage is put back", async || weir.process.log().contains("put back the usage"))
            .await;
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
