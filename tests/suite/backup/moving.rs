//! All that a store holds reaches another.

use std::fs::{self, File};

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use serde_json::json;
use weir::backup::BackupReader;

use super::POLICY;
use crate::support::{
    calls::Service,
    eventually,
    receiver::WebhookReceiver,
    redis::{Cluster, RedisServer},
    try_http,
    weir::{Weir, replica},
};

/// With their long names, these fill more than one block of a backup, and several commits.
const TENANTS: usize = 4_000;
const TENANTS_WITH_USAGE: usize = 200;
const CALLS: [&str; 6] = [
    "api_key=k-acme case=window",
    "tenant=acme case=bucket",
    "tenant=acme case=quota",
    "tenant=acme case=user user=ann",
    "tenant=acme case=pack",
    "tenant=acme case=pool",
];

async fn fill(weir: &Weir) {
    let rows = (0..TENANTS).map(|number| format!("{number:t>200},pro,k-{number}")).join("\n");
    fs::write(weir.process.path("tenants.csv"), format!("tenant,tier,keys\n{rows}")).unwrap();
    for command in [
        "tenant import tenants.csv",
        "tenant set acme --tier pro --cycle-day 15",
        "key add acme k-acme",
        "key revoke k-3999",
        "override acme month 500 --for 2h --reason launch",
        "credit acme pack 100 --id first",
        "block 198.51.100.0/24",
    ] {
        weir.tell(command);
    }
    for (hits, call) in (1..).zip(CALLS) {
        assert!(weir.call(&format!("{call} #hits={hits}")).await.allowed());
    }
    let calls = stream::iter(0..TENANTS_WITH_USAGE).for_each_concurrent(32, |number| async move {
        weir.call(&format!("api_key=k-{number} case=quota #hits={}", number + 1)).await;
    });
    calls.await;
    assert_eq!(weir.passes("tenant=small case=quota #hits=6", 2).await, 1);
}

/// Checks what [`fill`] has used, and charges nothing.
async fn check_usage(weir: &Weir) {
    let left = async |call: &str| weir.call(&format!("{call} #hits=0")).await.remaining();
    for (call, expected) in CALLS.into_iter().zip([999, 998, 497, 996, 95]) {
        assert_eq!(left(call).await, expected, "{call}");
    }
    assert!(weir.call("tenant=acme case=pool #hits=995").await.status().limit_remaining == 994);
    for number in 0..TENANTS_WITH_USAGE {
        assert_eq!(left(&format!("api_key=k-{number} case=quota")).await, 999 - number as u64);
    }
}

/// Gives all else that a user can see of the store.
fn contents(weir: &Weir) -> Vec<String> {
    let log = weir.json("audit");
    let changes = log.as_array().unwrap().iter().filter(|it| it["action"] != "backup restore");
    let shown = weir.tell("tenant show acme");
    assert!(shown.contains("ann"), "{shown}");
    let views = [
        "tenant export",
        "exceptions --json",
        "audit acme --json",
        "usage --csv --by tenant",
        "top",
    ];
    let views = views.iter().map(|command| weir.tell(command));
    views.chain([changes.clone().join("\n"), weir.json("refusals small").to_string()]).collect()
}

#[tokio::test]
async fn everything_goes_from_the_embedded_store_to_a_cluster_and_back() {
    let (cluster, first) = tokio::join!(Cluster::start(), Weir::start(POLICY, &[]));
    fill(&first).await;
    let (file, before) = (first.back_up(), contents(&first));
    assert!(before[4].contains("small"), "{}", before[4]);

    // The first try ends after one block.
    let second = replica(POLICY, &cluster.url()).await;
    let mut blocks = BackupReader::new(File::open(&file).unwrap()).unwrap();
    let (block, token) = (blocks.next_block().unwrap().unwrap(), second.local_token());
    let (url, token) = (format!("http://{}/api/restore", second.admin), format!("Bearer {token}"));
    let answer =
        try_http("POST", &url, &[("authorization", token.as_bytes())], &block.to_file()).await;
    let at_first = answer.unwrap().json()["changed_records"].as_u64().unwrap();
    let restored = second.json(&format!("restore {file}"));
    assert!(
        (1..TENANTS as u64).contains(&at_first) && restored["records"] == TENANTS + 3,
        "{restored}"
    );
    assert_eq!(restored["changed_records"], TENANTS as u64 + 3 - at_first);
    assert!(contents(&second) == before, "{:#?}\n{:#?}", &contents(&second)[1..], &before[1..]);

    let third = Weir::start(POLICY, &[]).await;
    let returned = third.json(&format!("restore {}", second.back_up()));
    assert_eq!(returned["counter_keys"], restored["counter_keys"]);
    assert!(contents(&third) == before, "{:#?}\n{:#?}", &contents(&third)[1..], &before[1..]);
    check_usage(&second).await;
    check_usage(&third).await;
}

#[tokio::test]
async fn keys_keep_their_lifetimes_and_stay_under_their_prefix() {
    let redis = RedisServer::start().await;
    let url = redis.url();
    let under = async |prefix: &str| {
        Weir::start(POLICY, &["--redis", &url, "--redis-timeout=20s", "--redis-prefix", prefix])
            .await
    };
    let (old, other, new) = tokio::join!(under("[é]*"), under("é"), under("new:"));
    old.tell("credit prepaid pack 100 --id first");
    old.call("tenant=prepaid case=pack").await;
    old.call("tenant=hourly case=window").await;
    other.call("tenant=stranger case=window").await;
    let lease = |id| json!({ "attributes": { "tenant": "worker", "case": "lease" }, "lease": id });
    assert_eq!(old.v1("acquire", "worker", lease("job"), "20s").await["allowed"], true);

    assert_eq!(new.json(&format!("restore {}", old.back_up()))["counter_keys"], 4);
    let lifetime = |tenant: &str| {
        let key = weir::directory::Client::Tenant(tenant).key("api");
        redis.ask::<i64>(&format!("TTL new:{}", key.as_str()))
    };
    assert_eq!((lifetime("prepaid"), lifetime("stranger")), (-1, -2));
    assert!((3_500..=3_601).contains(&lifetime("hourly")));
    assert_ne!(new.v1("acquire", "worker", lease("next"), "20s").await["allowed"], true);
    assert_eq!(new.v1("acquire", "worker", lease("job"), "20s").await["allowed"], true);
    assert_eq!(new.metric("weir_replicas").await, Some(1.0));
}

#[tokio::test]
async fn a_move_repeats_no_webhook_and_loses_none() {
    let (redis, receiver, broken) =
        tokio::join!(RedisServer::start(), WebhookReceiver::start(), WebhookReceiver::start());
    let old = Weir::start(POLICY, &broken.flags()).await;
    old.call("tenant=told case=quota #hits=8").await;
    broken.until_it_has(1).await;
    let is_sent = async || old.json("backup sent.weir")["waiting_webhooks"] == 0;
    eventually("the webhook has left the outbox", is_sent).await;
    broken.status.store(500, std::sync::atomic::Ordering::SeqCst);
    old.call("tenant=waiting case=quota #hits=8").await;
    broken.until_it_has(2).await;

    // The webhooks pass through a Redis whose service sends none.
    let between = replica(POLICY, &redis.url()).await;
    between.tell(&format!("restore {}", old.back_up()));
    let (new, file) = (Weir::start(POLICY, &receiver.flags()).await, between.back_up());
    new.tell(&format!("restore {file}"));
    assert_eq!(receiver.until_it_has(1).await[0].id, broken.posts()[1].id);
    new.tell(&format!("restore {file}"));
    for call in ["told #hits=1", "waiting #hits=1", "last #hits=8"] {
        new.call(&format!("case=quota tenant={call}")).await;
    }
    let posts = receiver.until_it_has(2).await;
    assert_eq!(
        posts.iter().map(|it| &it.body["data"]["client"]).collect_vec(),
        ["waiting", "last"]
    );
}
