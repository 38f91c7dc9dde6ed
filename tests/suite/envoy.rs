//! The whole path: real Envoy, two replicas, a Cluster, and Prometheus.

use std::{
    collections::BTreeMap,
    fs,
    process::Command,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::join_all;
use weir_client::{Call, Client};

use crate::support::{
    eventually, free_port,
    gateway::{ADAPTING_POOLS, App, DEPLOY, Gateway, check_grpc_refusal, run_envoy},
    process::Process,
    prometheus::Prometheus,
    redis::{Cluster, RedisServer},
    weir::Weir,
};

/// On a file in deploy/envoy, with these ports, and with time enough for a busy machine.
async fn start_envoy(file: &str, replicas: &[Weir]) -> Gateway {
    start_envoy_with(file, replicas, |config| config, &[]).await
}

pub async fn start_envoy_with(
    file: &str,
    replicas: &[Weir],
    edit: impl FnOnce(String) -> String,
    flags: &[&str],
) -> Gateway {
    let app = Arc::<App>::default();
    let config = edit(fs::read_to_string(format!("{DEPLOY}/envoy/{file}")).unwrap());
    let (process, port) =
        run_envoy(Command::new("envoy").args(flags), &config, app.start().await, replicas).await;
    Gateway { process, port, app }.when_ready(if file == "streams.yaml" { 404 } else { 200 }).await
}

struct Scraper {
    _process: Process,
    prometheus: Prometheus,
}

impl Scraper {
    fn start(replicas: &[Weir; 2]) -> Self {
        let (folder, address) =
            (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let targets = replicas.each_ref().map(|weir| &weir.admin);
        let config = format!(
            "scrape_configs: [{{ job_name: weir, scrape_interval: 1s, static_configs: [{{ targets: {targets:?} }}] }}]"
        );
        fs::write(folder.path().join("prometheus.yaml"), config).unwrap();
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            "--web.listen-address",
            &address,
        ]);
        Self { _process: Process::start(&mut command, folder), prometheus: Prometheus { address } }
    }

    /// The result's values, by one label. Empty while Prometheus is starting.
    async fn query(&self, query: &str, label: &str) -> BTreeMap<String, u64> {
        let rows = self.prometheus.query(query, SystemTime::now()).await.into_iter();
        rows.map(|(labels, value)| (labels[label].as_str().unwrap().into(), value as u64)).collect()
    }
}

#[tokio::test]
async fn envoy_limits_by_tenant_tier_and_endpoint_and_prometheus_shows_who() {
    let cluster = Cluster::start().await;
    let flags = [
        "--policy",
        &format!("{DEPLOY}/policy.yaml"),
        "--redis",
        &cluster.url(),
        "--redis-timeout",
        "20s",
    ];
    let replicas = [Weir::start("", &flags).await, Weir::start("", &flags).await];
    let prometheus = Scraper::start(&replicas);
    let envoy = start_envoy("envoy.yaml", &replicas).await;

    // By tier, and by a tenant's own limit. The key may come in either header.
    let refusal =
        envoy.use_up("GET /v1/things", &[("authorization", b"Bearer example-globex")], 5, 4).await;
    assert_eq!(refusal.number("x-ratelimit-limit"), Some(5));
    assert_eq!(refusal.json()["help"], "https://example.com/limits");
    envoy.use_up("GET /v1/things", &[("x-api-key", b"example-initech")], 7, 2).await;

    // A second key does not turn a tenant into someone else.
    let key: (&str, &[u8]) = ("authorization", b"Bearer example-globex");
    for extra in [&b""[..], b"junk"] {
        assert_eq!(envoy.request("GET /v1/things", &[key, ("x-api-key", extra)]).await.status, 429);
    }
    envoy
        .request("GET /healthz", &[("x-api-key", b"junk"), ("x-api-key", b"example-globex")])
        .await;
    assert!(!envoy.app.requests.lock().last().unwrap().1.contains("example-globex"));

    // By address. No header that the client makes up helps it.
    envoy.use_up("GET /v1/things", &[], 3, 1).await;
    let forged: [(&str, &[u8]); 3] =
        [("x-forwarded-for", b"192.0.2.9"), ("tenant", b"acme"), ("x-api-key", b"\xff\xfe")];
    envoy.use_up("GET /v1/things", &forged, 0, 1).await;
    assert_eq!(envoy.request("GET /healthz", &[]).await.status, 200);

    // By endpoint, however the path is spelt. Its refusals cost the tier's limit nothing.
    let acme: [(&str, &[u8]); 1] = [("x-api-key", b"example-acme")];
    let refusal = envoy.use_up("POST /V1//login/?again", &acme, 2, 2).await;
    assert_eq!(refusal.json()["limit"], "login");
    let refusal = envoy.use_up("GET /v1/things", &acme, 6, 1).await;

    // After Retry-After, the same request passes.
    let wait = refusal.number("retry-after").unwrap();
    assert!((1..=5).contains(&wait) && refusal.json()["retry_after"] == wait, "{}", refusal.body);
    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(envoy.request("GET /v1/things", &acme).await.status, 200);

    let expected = [("127.0.0.1", 2), ("acme", 3), ("globex", 6), ("initech", 2)];
    let expected: BTreeMap<_, _> =
        expected.map(|(client, count)| (client.to_owned(), count)).into();
    let by_client =
        async || prometheus.query("sum by (client) (weir_limited_total)", "client").await;
    eventually("Prometheus has each client's 429s", async || by_client().await == expected).await;
    let by_replica = prometheus.query("sum by (instance) (weir_limited_total)", "instance").await;
    assert_eq!(by_replica.len(), 2);
    let by_endpoint =
        prometheus.query("sum by (endpoint) (weir_limited_total{client='acme'})", "endpoint").await;
    assert_eq!(by_endpoint, [("login".to_owned(), 2), ("none".to_owned(), 1)].into());
}

/// Envoy on envoy.yaml, with two replicas that share a Redis.
async fn shipped() -> (Gateway, [Weir; 2], RedisServer) {
    let (redis, policy) = (RedisServer::start().await, format!("{DEPLOY}/policy.yaml"));
    let flags = ["--policy", &policy, "--redis", &redis.url(), "--redis-timeout", "20s"];
    let replicas = [Weir::start("", &flags).await, Weir::start("", &flags).await];
    (start_envoy("envoy.yaml", &replicas).await, replicas, redis)
}

#[tokio::test]
async fn a_users_token_may_come_with_a_key_and_only_two_tenants_conflict() {
    let (envoy, replicas, _redis) = shipped().await;
    let key: (&str, &[u8]) = ("x-api-key", b"example-globex");
    let refusal = envoy.use_up("GET /", &[key, ("authorization", b"Bearer a.b.c")], 5, 1).await;
    assert_eq!(refusal.json()["limit"], "minute");
    let find =
        format!("refusals globex --request-id {}", refusal.json()["request_id"].as_str().unwrap());
    eventually("the request is listed", async || replicas[0].json(&find)["total"] == 1).await;
    let refusal = envoy.request("GET /", &[key, ("authorization", b"Bearer example-acme")]).await;
    assert_eq!(refusal.json()["limit"], "conflicting-identity");
}

#[tokio::test]
async fn browsers_and_grpc_clients_can_read_a_refusal() {
    let (envoy, _replicas, _redis) = shipped().await;
    envoy.use_up("GET /", &[], 3, 1).await;
    envoy.check_cors("/").await;
    check_grpc_refusal(envoy.port).await;
}

async fn streams() -> (Gateway, [Weir; 1]) {
    let weir = [Weir::with_examples(&[]).await];
    (start_envoy("streams.yaml", &weir).await, weir)
}

/// What the tests' own address has used of a limit.
async fn used(weir: &Weir, domain: &str, limit: &str) -> u64 {
    let client = Client::new(&weir.grpc, domain).unwrap().timeout(crate::support::PATIENCE);
    let usage = client.usage(&Call::new().attribute("remote_address", "127.0.0.1")).await.unwrap();
    usage.limits.iter().find(|it| it.name == limit).unwrap().used
}

#[tokio::test]
async fn tokens_are_charged_from_the_response_once_it_has_ended() {
    let (envoy, [weir]) = streams().await;
    let tokens = async || used(&weir, "llm", "tokens-a-minute").await;
    envoy.app.streaming.store(true, SeqCst);
    let (first, ()) = tokio::join!(envoy.request("POST /llm/chat", &[]), async {
        envoy.app.until_it_has(1).await;
        assert_eq!(tokens().await, 100);
        envoy.app.streaming.store(false, SeqCst);
    });
    assert_eq!(first.number("x-ratelimit-remaining-tokens"), Some(900));
    eventually("the tokens are charged", async || tokens().await == 600).await;

    // Some are left, so this one passes, and goes into debt.
    let second = envoy.request("POST /llm/chat", &[("x-tokens-used", b"0")]).await;
    assert_eq!((second.status, second.number("x-ratelimit-remaining-tokens")), (200, Some(300)));
    eventually("the debt is recorded", async || tokens().await == 1200).await;
    let third = envoy.request("POST /llm/chat", &[]).await;
    assert_eq!((third.status, &third.json()["limit"]), (429, &"tokens-a-minute".into()));
    assert_eq!(third.number("x-ratelimit-remaining"), Some(18));
    envoy.check_cors("/llm/chat").await;
}

#[tokio::test]
async fn a_place_is_held_until_the_stream_ends_or_is_abandoned() {
    let (envoy, [weir]) = streams().await;
    let job =
        async || envoy.request("POST /jobs/export", &[("x-request-id", b"always-the-same")]).await;
    let until_none_run = async || {
        eventually("the places are back", async || used(&weir, "jobs", "running").await == 0).await
    };

    envoy.app.streaming.store(true, SeqCst);
    let (one, two, ()) = tokio::join!(job(), job(), async {
        envoy.app.until_it_has(2).await;
        for _ in 0..2 {
            assert_eq!(job().await.json()["limit"], "running");
        }
        envoy.app.streaming.store(false, SeqCst);
    });
    assert_eq!((one.status, two.status), (200, 200));
    until_none_run().await;

    envoy.app.streaming.store(true, SeqCst);
    tokio::select! {
        _ = job() => panic!("the response has not ended"),
        () = envoy.app.until_it_has(3) => {}
    }
    until_none_run().await;
}

#[tokio::test]
async fn pools_that_adapt_learn_each_status_and_duration() {
    let routes = [("streams.yaml", "jobs", "POST /jobs"), ("login.yaml", "login", "POST /login")];
    join_all(routes.map(async |(file, domain, line)| {
        let weir = [Weir::start(&format!("---\ndomain: {domain}\n{ADAPTING_POOLS}"), &[]).await];
        start_envoy(file, &weir).await.check_reports(line, &weir[0], domain).await;
    }))
    .await;
}

#[tokio::test]
async fn paced_requests_reach_the_app_one_by_one() {
    let (envoy, _weir) = streams().await;
    let started = Instant::now();
    let answers = join_all((0..10).map(|_| envoy.request("POST /imports", &[]))).await;
    assert!(answers.iter().all(|answer| answer.status == 200));
    let arrivals: Vec<u128> =
        envoy.app.requests.lock().iter().map(|(at, _)| (*at - started).as_millis()).collect();
    // A busy machine can make one late, but never early. Weir's clock has whole milliseconds.
    assert!((0..).zip(&arrivals).all(|(place, &at)| at + 1 >= place * 200), "{arrivals:?}");
}
