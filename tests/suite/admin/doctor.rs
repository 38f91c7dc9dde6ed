//! `weir doctor`, and the activity that it and the console go by.

use std::{fs, time::Duration};

use itertools::Itertools;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use weir::{
    activity::{Leaderboards, Update},
    counters::RedisCounters,
    storage::{RedisSettings, system_time},
};

use crate::support::{
    PATIENCE,
    calls::{Service, request},
    eventually, free_port,
    redis::{Cluster, RedisServer},
    try_http,
    weir::{Weir, replica},
};

const POLICY: &str = "endpoints: { export: /export }
limits:
  jobs: { concurrent: 1, endpoint: export }
  each-user: { rate: 9/hour, per: [user] }
  budget: { quota: 100/month }";
const SOUND_CALL: &str = "tenant=a user=u";

/// The findings, each as its severity, check and summary. The exit code must agree with them.
fn findings(weir: &Weir) -> Vec<String> {
    let (code, said) = weir.run("doctor --json");
    let answer: Value = serde_json::from_str(&said).unwrap();
    let findings = answer["findings"].as_array().unwrap();
    assert_eq!(code, i32::from(findings.iter().any(|it| it["severity"] == "fault")), "{said}");
    assert!(findings.iter().all(|it| it["remedy"].as_str().unwrap().len() > 20), "{said}");
    let line = |it: &Value| {
        ["severity", "check", "summary"].map(|name| it[name].as_str().unwrap()).join(" ")
    };
    findings.iter().map(line).collect()
}

/// Waits until the findings are these. In each, `...` stands for anything.
async fn finds(weir: &Weir, expected: &[&str]) {
    let patterns = expected.iter().map(|it| wildmatch::WildMatch::new(&it.replace("...", "*")));
    let patterns = patterns.collect_vec();
    eventually(&format!("the doctor finds {expected:?}"), async || {
        let found = findings(weir);
        eprintln!("{found:?}");
        found.len() == patterns.len()
            && patterns.iter().zip(&found).all(|(it, line)| it.matches(line))
    })
    .await;
}

fn rewrite(weir: &Weir, policy: &str) {
    fs::write(weir.process.path("weir.yaml"), format!("domain: api\n{policy}")).unwrap();
}

async fn durable_redis() -> RedisServer {
    RedisServer::start_on(free_port(), &["--appendonly", "yes"]).await
}

#[tokio::test]
async fn calls_that_lack_something_are_named_in_the_log_and_by_the_doctor_of_another_replica() {
    let redis = durable_redis().await;
    let (called, asked) =
        (replica(POLICY, &redis.url()).await, replica(POLICY, &redis.url()).await);
    finds(&asked, &["fault no-traffic ..."]).await;
    called.call(SOUND_CALL).await;
    finds(&asked, &[]).await;
    assert_eq!(asked.tell("doctor"), "0 faults and 0 warnings on 2 replicas. Store: Redis.\n");

    for weir in [&called, &asked] {
        weir.call("tenant=a user=u path=/export").await;
    }
    let forwarded = [("x-forwarded-uri", &b"/"[..]), ("x-forwarded-for", b"192.0.2.1")];
    try_http("GET", &format!("http://{}/auth/traefik/api", called.http), &forwarded, b"")
        .await
        .unwrap();
    called.call("tenant=a user=u meter=tokns").await;
    let mut mistyped = request(SOUND_CALL);
    mistyped.domain = "apii".into();
    called.send(mistyped).await.unwrap();
    let expected = [
        "fault attribute-missing Calls lack `user`, so the limit `each-user` ...: 1 call, ...",
        "fault lease-missing Calls lack a `lease`, so the limit `jobs` ...: 2 calls, ...",
        "fault unknown-domain ...`apii`...",
        "fault unknown-meter ...`tokns`...",
    ];
    finds(&asked, &expected).await;
    let log = called.process.log();
    for part in
        ["lack `user`, so the limit `each-user`", "lack a `lease`, so the limit `jobs`", "apii"]
    {
        assert_eq!(log.matches(part).count(), 1, "{part}");
    }
    assert!(asked.run("doctor").1.contains("\n  help: Send a `lease`"));

    for weir in [&called, &asked] {
        rewrite(weir, "limits: { budget: 9/hour }");
    }
    finds(&asked, &[]).await;
}

#[tokio::test]
async fn calls_that_escape_a_limit_or_share_a_counter_are_named() {
    let policy = "endpoints: { login: POST /login, search: [/search, GET /search] }
limits: { login: { rate: 9/hour, endpoint: login } }
default_tier: free
tiers: { free: { hour: 99/hour }, pro: { hour: 999/hour } }
tenants: { acme: { tier: pro } }";
    let weir = Weir::start(policy, &[]).await;
    for sound in [
        "tenant=a tier=PRO endpoint=Login",
        "tenant=acme tier=ignored",
        "tenant=a path=/login method=GET",
        "tenant=a path=/login endpoint=login",
        "tenant=a path=/search",
        "remote_address=192.0.2.1",
        "path=/ #hits=0",
    ] {
        weir.call(sound).await;
    }
    finds(&weir, &[]).await;

    for flawed in [
        "tenant=a endpoint=logn",
        "tenant=a path=/login",
        "tenant=a tier=por",
        "path=/",
        "api_key=unknown remote_address=unix:",
    ] {
        weir.call(flawed).await;
    }
    let expected = [
        "fault identity-missing ...the limit `hour` counts them all as one client: 2 calls, ...",
        "fault unknown-endpoint ...`logn`...: 1 call, ...",
        "fault unknown-tier ...`por`...: 1 call, ...",
        "fault method-missing ...`login`...: 1 call, ...",
    ];
    finds(&weir, &expected).await;
    rewrite(&weir, "shared: { all: 9/hour }");
    finds(&weir, &[]).await;
    weir.call("path=/").await;
    assert_eq!(findings(&weir), [""; 0]);
}

#[tokio::test]
async fn calls_that_get_an_error_are_named_and_a_check_is_no_traffic() {
    let weir = Weir::start("limits: { hour: 9/hour }", &["--caller-token", "t0ken"]).await;
    weir.tell(&format!("check tenant=test --grpc {} --token t0ken", weir.grpc));
    for _ in 0..3 {
        weir.send(request(SOUND_CALL)).await.unwrap_err();
    }
    let no_token = "fault caller-token ...: 3 calls, ...";
    finds(&weir, &[no_token, "fault no-traffic ..."]).await;
    assert_eq!(weir.process.log().matches("no Weir-Token header").count(), 1);

    let url = format!("http://{}/v1/check", weir.http);
    for body in [r#"{"domain": ""}"#, r#"{"domain": "api", "attributes": {"tenant": "a"}}"#] {
        try_http("POST", &url, &[("weir-token", b"t0ken")], body.as_bytes()).await.unwrap();
    }
    finds(&weir, &[no_token, "fault invalid-calls ...: 1 call, ..."]).await;
}

#[tokio::test]
async fn what_could_not_be_checked_is_not_passed_as_sound() {
    let redis = durable_redis().await;
    let weir = replica(POLICY, &redis.url()).await;
    weir.call(SOUND_CALL).await;
    let (code, said) = weir.run("doctor --domain apii");
    assert!(code == 1 && said.contains("no domain `apii`"), "{said}");
    weir.tell("doctor --domain API");

    // It stands in for a replica of version 0.1, which has a heartbeat and publishes no report.
    let settings =
        RedisSettings { redis: vec![redis.url()], redis_timeout: PATIENCE, ..Default::default() };
    let silent = RedisCounters::connect(&settings).await.unwrap();
    let is_missed = finds(&weir, &["warning replicas-unchecked 1 replica could not be checked..."]);
    let and_is_told = async {
        is_missed.await;
        assert!(weir.tell("doctor").contains("1 warning on 1 of 2 replicas."));
    };
    silent.count_replicas(|| vec!["api".into()], and_is_told).await;
    finds(&weir, &[]).await;
}

#[tokio::test]
async fn replicas_whose_policies_differ_or_did_not_load_are_named() {
    let redis = durable_redis().await;
    let reordered = format!(
        "# The same.\n{}",
        POLICY.replace("{ rate: 9/hour, per: [user] }", "{ per: user, rate: 9/h }")
    );
    let (one, other) =
        (replica(POLICY, &redis.url()).await, replica(&reordered, &redis.url()).await);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: another-service").unwrap();
    let _stranger = Weir::start_in(folder, &["--redis", &redis.url()]).await;
    other.call(SOUND_CALL).await;
    finds(&one, &[]).await;

    rewrite(&other, &POLICY.replace("100/month", "lots"));
    finds(
        &one,
        &["fault policy-not-loaded ...(process ...older one is in force: `weir.yaml:6`: `lots`..."],
    )
    .await;
    for edited in [POLICY.replace("100/", "200/"), POLICY.replace("/export", "/exports")] {
        rewrite(&other, &edited);
        finds(&one, &["fault policies-differ ...(process ...(process ..."]).await;
        rewrite(&other, POLICY);
        finds(&one, &[]).await;
    }
}

#[tokio::test]
async fn an_exception_whose_limit_or_endpoint_is_gone_is_reported_wherever_a_lost_tier_is() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.call(SOUND_CALL).await;
    weir.tell("override a budget 500");
    weir.tell("block b --endpoint export");
    finds(&weir, &[]).await;
    rewrite(&weir, &POLICY.replace("budget", "monthly").replace("export", "report"));

    let gauge = r#"weir_overrides_without_limit{domain="api"}"#;
    eventually("it is counted", async || weir.metric(gauge).await == Some(1.0)).await;
    let warning = "1 override of `budget`, that of `a`, has no effect, since the policy no longer has that limit.";
    finds(
        &weir,
        &[
            &format!("fault idle-override {warning}"),
            "fault idle-block ...`b`...endpoint `export`.",
        ],
    )
    .await;
    assert!(weir.events().iter().any(|it| it["level"] == "WARN" && it["message"] == warning));
    assert!(weir.api("GET status", "").await.unwrap().body.contains(warning));
    assert!(weir.tell("tenant show a").contains("The override of `budget` has no effect"));

    weir.tell("override a budget --end");
    weir.tell("unblock b --endpoint export");
    finds(&weir, &[]).await;
    assert_eq!(weir.metric(gauge).await, Some(0.0));
}

#[tokio::test]
async fn each_primary_is_checked_for_eviction_and_persistence_without_config() {
    let cluster = Cluster::start().await;
    let weir = replica(POLICY, &cluster.url()).await;
    weir.call(SOUND_CALL).await;
    let [first, second, third] = &cluster.nodes[..] else { unreachable!() };
    first.tell("CONFIG SET appendonly yes maxmemory-policy volatile-lru maxmemory 1gb");
    second.tell("CONFIG SET maxmemory-policy allkeys-lru");
    second.tell("SAVE");
    cluster.nodes.iter().for_each(|node| node.tell("ACL SETUSER default -config"));

    let found = findings(&weir);
    assert_eq!(found.len(), 3, "{found:?}");
    for (start, node) in [
        ("warning redis-evicts", first),
        ("fault redis-evicts", second),
        ("warning redis-persistence", third),
    ] {
        let start = format!("{start} Redis at 127.0.0.1:{} ", node.port);
        assert!(found.iter().any(|line| line.starts_with(&start)), "{start}: {found:?}");
    }
}

/// Passes on each of Redis's replies 40 ms late.
async fn slow_link(redis_port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let relay = move |weir: TcpStream| async move {
        let redis = TcpStream::connect(("127.0.0.1", redis_port)).await?;
        let ((mut commands, mut to_weir), (mut replies, mut to_redis)) =
            (weir.into_split(), redis.into_split());
        tokio::spawn(async move { tokio::io::copy(&mut commands, &mut to_redis).await });
        let mut reply = vec![0; 1 << 16];
        while let read @ 1.. = replies.read(&mut reply).await? {
            tokio::time::sleep(Duration::from_millis(40)).await;
            to_weir.write_all(&reply[..read]).await?;
        }
        std::io::Result::Ok(())
    };
    tokio::spawn(async move {
        while let Ok((weir, _)) = listener.accept().await {
            tokio::spawn(relay(weir));
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_redis_that_is_slow_or_away_is_a_fault() {
    let mut redis = durable_redis().await;
    let (far, near) =
        (replica(POLICY, &slow_link(redis.port).await).await, replica(POLICY, &redis.url()).await);
    far.call(SOUND_CALL).await;
    finds(&far, &["fault redis-slow Redis at ... takes ... ms to answer."]).await;

    redis.stop().await;
    near.call(SOUND_CALL).await;
    let degraded = "fault redis-slow ...decided without it: 1 call, ...";
    finds(&near, &["fault redis-down ...", degraded]).await;
    redis.start_again().await;
    finds(&near, &[degraded]).await;
}

#[tokio::test]
async fn activity_that_is_sent_again_counts_once() {
    let server = RedisServer::start().await;
    let settings =
        RedisSettings { redis: vec![server.url()], redis_timeout: PATIENCE, ..Default::default() };
    let mut boards =
        Leaderboards::in_redis(RedisCounters::connect(&settings).await.unwrap().redis());
    let (scores, expires) = (vec![("row".to_owned(), 5)], system_time() + 600_000);
    let batch = [Update { board: "calls".into(), scores, keeps_highest: false, expires }];
    for (number, sum) in [(1, 5), (1, 5), (2, 10)] {
        boards.add(number, &batch).await.unwrap();
        assert_eq!(boards.read(vec!["calls".into()], 9).await.unwrap(), [[("row".into(), sum)]]);
    }
}
