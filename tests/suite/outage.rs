//! What is decided while one Redis is away, and what Redis is told afterwards.

use std::{fs, sync::atomic::Ordering::SeqCst, time::Duration};

use futures_util::future::join_all;
use rustix::process::Signal;
use tonic::Code;
use weir::proto::envoy::RateLimitServiceClient;
use weir_client::{Call, Client};

use crate::support::{
    calls::{Answer, Service, request},
    eventually, free_port,
    in_process::Stores,
    proxy,
    redis::RedisServer,
    try_http,
    weir::{Weir, replica},
};

const HOURLY: &str = "limits: { hour: 100/hour }";

/// As Redis has it, and so by a replica that knows nothing else.
async fn until_left(redis: &RedisServer, policy: &str, call: &str, left: u64) {
    let witness = replica(policy, &redis.url()).await;
    let is_left = async || witness.call(&format!("{call} #hits=0")).await.remaining() == left;
    eventually(&format!("{left} are left of {policy}"), is_left).await;
}

#[tokio::test]
async fn replicas_share_what_was_left_and_write_back_what_they_used() {
    for limit in ["100/hour", "{ rate: 1/day, burst: 100 }", "{ quota: 100/10years }"] {
        let (mut redis, policy) =
            (RedisServer::start().await, format!("limits: {{ it: {limit} }}"));
        let both = [&replica(&policy, &redis.url()).await, &replica(&policy, &redis.url()).await];
        for weir in both {
            weir.until_it_counts(2).await;
            weir.call("tenant=half #hits=20").await;
            weir.call("tenant=spent #hits=100").await;
        }
        both[0].call("tenant=half #hits=0").await;

        redis.stop().await;
        for weir in both {
            assert_eq!(weir.passes("tenant=half", 50).await, 30, "{limit}");
            assert_eq!(weir.passes("tenant=spent", 5).await, 0, "{limit}");
            assert_eq!(weir.passes("tenant=new", 7).await, 7, "{limit}");
            assert_eq!((weir.degraded().await, weir.is_healthy().await), (62, true));
            assert_eq!(weir.process.log().matches("deciding without Redis").count(), 1);
        }

        redis.start_again().await;
        until_left(&redis, &policy, "tenant=new", 86).await;
        until_left(&redis, &policy, "tenant=half", 0).await;
    }
}

#[tokio::test]
async fn a_limit_may_allow_or_deny_meanwhile() {
    let mut redis = RedisServer::start().await;
    let policy = "on_store_failure: deny
limits:
  strict: { rate: 9/hour, match: { to: strict } }
  lax: { quota: 10/10years, match: { to: lax }, on_store_failure: Allow }
  usual: { rate: 3/hour, match: { to: usual }, on_store_failure: local }";
    let weir = replica(policy, &redis.url()).await;
    redis.stop().await;
    let denied = weir.call("to=strict to=usual").await;
    assert!(denied.problem()["detail"].as_str().unwrap().contains("cannot be checked"));
    assert_eq!(denied.retry_after(), Some(1));
    assert_eq!((weir.passes("to=lax", 15).await, weir.passes("to=usual", 5).await), (15, 3));

    redis.start_again().await;
    until_left(&redis, &policy.replace("10/10", "20/10"), "to=lax", 5).await;
    weir.until_recovered("to=strict").await;
    assert_eq!(weir.passes("to=strict", 10).await, 9);
}

#[tokio::test]
async fn leases_reports_and_refunds_reach_redis_in_order() {
    let mut redis = RedisServer::start().await;
    let policy =
        "limits: { jobs: { concurrent: 2, lease: 1h }, tokens: { rate: 100/hour, meter: tokens } }";
    let weir = replica(policy, &redis.url()).await;
    assert!(weir.call("lease=before | meter=tokens #hits=50").await.allowed());
    redis.stop().await;
    for (call, allowed) in [
        ("lease=during", true),
        ("lease=third", false),
        ("release=before", true),
        ("spent=tokens lease=before #hits=20", true),
        ("lease=during #hits=0", true),
        ("meter=tokens #hits=15", true),
        ("meter=tokens #refund=5", true),
    ] {
        assert_eq!(weir.call(call).await.allowed(), allowed, "{call}");
    }

    redis.start_again().await;
    let witness = replica(policy, &redis.url()).await;
    let tokens = async || witness.call("meter=tokens #hits=0").await;
    let is_written = async || tokens().await.header("X-RateLimit-Remaining-Tokens") == Some("70");
    eventually("the tokens are written back", is_written).await;
    for (call, allowed) in
        [("lease=a", true), ("lease=b", false), ("release=during", true), ("lease=b", true)]
    {
        assert_eq!(witness.call(call).await.allowed(), allowed, "{call}");
    }
}

#[tokio::test]
async fn descriptors_are_counted_meanwhile_too() {
    let mut redis = RedisServer::start().await;
    let policy = "descriptors: [{ key: a, rate_limit: { unit: year, requests_per_unit: 10 } }]";
    let weir = replica(policy, &redis.url()).await;
    redis.stop().await;
    assert_eq!(weir.passes("a=1 | a=1 | a=2", 6).await, 5);
    weir.call("a=2 #refund=3 | a=3").await;

    redis.start_again().await;
    let witness = replica(policy, &redis.url()).await;
    let left = async || {
        let Answer(answer) = witness.call("a=1 #hits=0 | a=2 #hits=0 | a=3 #hits=0").await;
        answer.statuses.iter().map(|it| it.limit_remaining).collect::<Vec<_>>()
    };
    eventually("all is written back", async || left().await == [0, 8, 9]).await;
}

#[tokio::test]
async fn a_script_whose_reply_was_lost_is_not_charged_again() {
    let redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let weir = replica(HOURLY, &url).await;
    faults.cut_next_reply.store(true, SeqCst);
    assert_eq!(weir.call("tenant=a").await.remaining(), 99);
    weir.until_recovered("tenant=a").await;
    assert_eq!(weir.call("tenant=a").await.remaining(), 98);
    assert_eq!(weir.metric(r#"weir_store_errors_total{kind="failed"}"#).await, Some(1.0));
    assert_eq!(weir.metric("weir_uncertain_total").await, Some(1.0));
}

#[tokio::test]
async fn a_redis_that_never_answers_holds_no_call_past_its_deadline() {
    let redis = RedisServer::start().await;
    let patient = replica(HOURLY, &redis.url()).await;
    let hasty = Weir::start(HOURLY, &["--redis", &redis.url(), "--redis-timeout", "500ms"]).await;
    assert!(patient.call("tenant=a").await.allowed());
    hasty.until_it_counts(2).await;
    redis.process.signal(Signal::STOP);

    // Had the deadline passed first, the client would have failed the call.
    let mut call = tonic::Request::new(request("tenant=b"));
    call.set_timeout(Duration::from_secs(4));
    let mut client = RateLimitServiceClient::new(patient.channel.clone());
    let (answer, passed) =
        tokio::join!(client.should_rate_limit(call), hasty.passes_at_once("tenant=c", 500, 500));
    assert_eq!((Answer(answer.unwrap().into_inner()).allowed(), passed), (true, 50));

    redis.process.signal(Signal::CONT);
    hasty.until_recovered("tenant=a").await;
    assert_eq!(hasty.call("tenant=a").await.remaining(), 98);
}

#[tokio::test]
async fn a_redis_that_refuses_gets_each_charge_once_afterwards() {
    for (refuse, mend) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0".to_owned()),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0".into()),
        (&format!("REPLICAOF 127.0.0.1 {}", free_port()), "REPLICAOF NO ONE".into()),
    ] {
        let redis = RedisServer::start().await;
        let weir = replica(HOURLY, &redis.url()).await;
        assert_eq!(weir.passes("tenant=a", 10).await, 10);
        redis.tell(refuse);
        assert_eq!((weir.passes("tenant=a", 20).await, weir.degraded().await), (20, 20));
        redis.tell(&mend);
        until_left(&redis, HOURLY, "tenant=a", 70).await;
    }
}

#[tokio::test]
async fn calls_are_decided_while_redis_loads_its_data() {
    let slowly = ["--key-load-delay", "50000", "--loading-process-events-interval-bytes", "1024"];
    let mut redis = RedisServer::start_on(free_port(), &slowly).await;
    for key in 0..60 {
        redis.tell(&format!("SET {key} {}", hex::encode([(); 600].map(|()| fastrand::u8(..)))));
    }
    let weir = replica(HOURLY, &redis.url()).await;
    assert_eq!(weir.passes("tenant=a", 10).await, 10);
    redis.stop().await;
    let calls = async {
        for _ in 0..30 {
            assert!(weir.call("tenant=a").await.allowed());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::join!(calls, redis.start_again());
    until_left(&redis, HOURLY, "tenant=a", 60).await;
    assert!(redis.ask::<String>("INFO errorstats").contains("errorstat_LOADING"));
}

#[tokio::test]
async fn decisions_follow_the_primary_when_it_is_demoted() {
    let (first, second) = (RedisServer::start().await, RedisServer::start().await);
    second.tell(&format!("REPLICAOF 127.0.0.1 {}", first.port));
    let weir = replica(HOURLY, &format!("{},{}", second.url(), first.url())).await;
    assert_eq!(weir.passes("tenant=a", 10).await, 10);
    let value = |it: &RedisServer| it.try_ask::<Vec<u8>>(&format!("GET {}", first.keys()[0])).ok();
    eventually("the replica has the counter", async || value(&second) == value(&first)).await;

    first.tell(&format!("REPLICAOF 127.0.0.1 {}", second.port));
    assert_eq!(weir.call("tenant=a").await.remaining(), 89);
    second.tell("REPLICAOF NO ONE");
    until_left(&second, HOURLY, "tenant=a", 89).await;
}

/// As when a name comes to stand for another machine, and the old one just goes silent.
#[tokio::test]
async fn an_address_that_leads_elsewhere_now_is_dialled_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new, name] = ["old", "new", "name"].map(|it| folder.path().join(it));
    let on_socket = async |path: &std::path::Path| {
        RedisServer::start_on(free_port(), &["--unixsocket", path.to_str().unwrap()]).await
    };
    let (first, second) = (on_socket(&old).await, on_socket(&new).await);
    std::os::unix::fs::symlink(&old, &name).unwrap();
    let weir = Weir::start(HOURLY, &["--redis", &format!("unix://{}", name.display())]).await;
    assert!(weir.call("tenant=a").await.allowed());

    fs::remove_file(&name).unwrap();
    std::os::unix::fs::symlink(&new, &name).unwrap();
    first.process.signal(Signal::STOP);
    weir.until_recovered("tenant=a").await;
    assert!(second.script_runs() > 0);
}

#[tokio::test]
async fn it_starts_without_redis_only_from_a_snapshot_of_the_directory() {
    let (mut redis, data) = (RedisServer::start().await, tempfile::tempdir().unwrap());
    let policy = "default_tier: free\ntiers: { free: { hour: 1/hour }, pro: { hour: 5/hour } }";
    let flags = ["--redis", &redis.url(), "--data", data.path().to_str().unwrap()];
    let first = Weir::start(policy, &flags).await;
    first.tell("tenant set acme --tier pro");
    first.tell("key add acme k-secret");
    let snapshots = || {
        let files = fs::read_dir(&data).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|file| file.extension() == Some("jsonl".as_ref())).flat_map(fs::read_to_string)
    };
    eventually("the key is saved", async || snapshots().any(|it| it.contains("keys"))).await;
    assert!(snapshots().all(|it| !it.contains("k-secret")));
    drop(first);
    redis.stop().await;

    let (second, bare) =
        (Weir::start(policy, &flags).await, Weir::start(policy, &flags[..2]).await);
    assert_eq!((second.is_healthy().await, second.passes("api_key=k-secret", 9).await), (true, 5));
    assert!(!bare.is_healthy().await);
    assert_eq!(bare.send(request("tenant=acme")).await.unwrap_err().code(), Code::Unavailable);

    redis.start_again().await;
    eventually("the other is ready", async || bare.is_healthy().await).await;
    until_left(&redis, policy, "api_key=k-secret", 0).await;
    assert!(!second.process.log().contains("putting it back"));
}

/// A change that fails this test needs a new format version and a migration.
#[tokio::test]
async fn snapshot_format_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    let policy =
        "domain: api\ndefault_tier: free\ntiers: { free: { hour: 1/hour }, pro: { hour: 5/hour } }";
    fs::write(folder.path().join("weir.yaml"), policy).unwrap();
    let snapshot = "weir directory 1\n[\"api\",\"acme\",1,{\"listed\":true,\"tier\":\"pro\"}]\n";
    fs::write(folder.path().join("directory-Hl4YDUyGKMO5FqypOHc.jsonl"), snapshot).unwrap();
    let weir = Weir::start_in(folder, &["--redis", "unix:///no/such/redis", "--data", "."]).await;
    assert_eq!(weir.passes("tenant=acme", 9).await, 5);
}

#[tokio::test]
async fn the_replicas_clock_serves_where_redis_forbids_its_own() {
    let redis = RedisServer::start().await;
    redis.tell("ACL SETUSER default -time");
    let weir = replica("limits: { hour: 3/hour, day: { quota: 9/day } }", &redis.url()).await;
    assert_eq!((weir.passes("tenant=a", 5).await, weir.degraded().await), (3, 0));
    assert!((3_590..=3_600).contains(&weir.call("tenant=a").await.retry_after().unwrap()));
}

#[tokio::test]
async fn a_clock_that_jumps_back_grants_nothing() {
    let stores = Stores::redis().await;
    for limit in ["5/min", "{ rate: 5/min, burst: 5 }", "{ quota: 5/min }"] {
        let weir = stores.replica(&format!("limits: {{ it: {limit} }}"));
        let now = stores.now();
        assert_eq!(weir.passes("tenant=a", 3).await, 3);
        stores.set_time(now - 7_200_000);
        assert_eq!(weir.passes("tenant=a", 9).await, 2, "{limit}");
        stores.set_time(now + 60_000);
        assert_eq!(weir.passes("tenant=a", 9).await, 5, "{limit}");
    }
}

crate::on_each_store!(a_clock_that_steps_back_costs_at_most_the_window);

async fn a_clock_that_steps_back_costs_at_most_the_window(stores: Stores) {
    for limit in
        ["10/s", "{ rate: 10/s, burst: 10 }", "{ quota: 10/s }", "{ rate: 10/s, cooldown: 1s }"]
    {
        let (weir, call) = (
            stores.replica(&format!("limits: {{ it: {limit} }}")),
            format!("tenant={}", limit.len()),
        );
        assert_eq!(weir.passes(&call, 11).await, 10);
        stores.set_time(stores.now() - 3_600_000);
        assert_eq!(weir.call(&call).await.retry_after(), Some(1), "{limit}");
        stores.wait(1_000);
        assert_eq!(weir.passes(&call, 11).await, 10, "{limit}");
    }
}

#[tokio::test]
async fn hits_that_are_written_back_keep_their_times() {
    let mut redis = RedisServer::start().await;
    let policy = "limits: { it: 10/32s }";
    let both = [&replica(policy, &redis.url()).await, &replica(policy, &redis.url()).await];
    join_all(both.map(|weir| weir.until_it_counts(2))).await;
    redis.stop().await;
    let mut resets = Vec::new();
    for weir in [both[0], both[1], both[0], both[1]] {
        resets.push(weir.call("tenant=a").await.header("X-RateLimit-Reset").unwrap().to_owned());
        tokio::time::sleep(Duration::from_millis(2100)).await;
    }

    redis.start_again().await;
    until_left(&redis, policy, "tenant=a", 6).await;
    let witness = replica(policy, &redis.url()).await;
    for (hits, reset) in (7..).zip(resets) {
        let wait = witness.call(&format!("tenant=a #hits={hits}")).await.retry_after().unwrap();
        let fits_at = weir::storage::system_time() / 1000 + wait;
        assert!(fits_at.abs_diff(reset.parse().unwrap()) <= 1, "{hits}: {fits_at} {reset}");
    }
}

#[tokio::test]
async fn what_one_replica_took_and_another_settled_counts_once() {
    let mut redis = RedisServer::start().await;
    let policy =
        "limits: { jobs: { concurrent: 4, lease: 1h }, tokens: { rate: 100/hour, meter: tokens } }";
    let (taker, settler) =
        (replica(policy, &redis.url()).await, replica(policy, &redis.url()).await);
    redis.stop().await;
    assert!(taker.call("lease=a | meter=tokens #hits=30").await.allowed());
    settler.call("spent=tokens lease=a release=a #hits=20").await;

    taker.process.signal(Signal::STOP);
    redis.start_again().await;
    settler.until_recovered("meter=tokens").await;
    taker.process.signal(Signal::CONT);
    taker.until_recovered("meter=tokens").await;
    let usage = taker.json("tenant show anonymous");
    let used = usage["limits"].as_array().unwrap().iter().map(|it| it["usage"]["used"].as_u64());
    assert_eq!(used.collect::<Vec<_>>(), [Some(0), Some(20)]);
}

#[tokio::test]
async fn a_refund_and_a_retry_are_written_back_as_they_were_meant() {
    let mut redis = RedisServer::start().await;
    let policy = "shared: { pool: 100/hour }\nlimits: { own: 200/hour }";
    let (first, second) =
        (replica(policy, &redis.url()).await, replica(policy, &redis.url()).await);
    let check = async |weir: &Weir| {
        let call = Call::new().tenant("a").hits(10).idempotency_key("k");
        Client::new(&weir.grpc, "api").unwrap().check(&call).await.unwrap();
    };
    check(&first).await;
    redis.stop().await;
    check(&second).await;
    second.call("tenant=b #refund=3").await;
    second.call("tenant=b #hits=3").await;

    redis.start_again().await;
    second.until_recovered("tenant=a").await;
    until_left(&redis, policy, "tenant=c", 90).await;
    until_left(&redis, "limits: { own: 200/hour }", "tenant=b", 197).await;
}

#[tokio::test]
async fn a_bucket_is_not_charged_again_for_what_has_refilled() {
    let mut redis = RedisServer::start().await;
    let weir = replica("limits: { it: { rate: 10/s, burst: 1000 } }", &redis.url()).await;
    redis.stop().await;
    let reset =
        |answer: Answer| answer.header("X-RateLimit-Reset").unwrap().parse::<u64>().unwrap();
    let promised = reset(weir.call("#hits=1000").await);
    tokio::time::sleep(Duration::from_secs(3)).await;
    redis.start_again().await;
    weir.until_recovered("").await;
    assert!(reset(weir.call("#hits=0").await).abs_diff(promised) <= 1);
}

#[tokio::test]
async fn a_late_reply_does_not_undo_what_was_decided_meanwhile() {
    let redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let weir =
        Weir::start(HOURLY, &["--redis", &url, "--redis-timeout", "20s", "--workers", "1"]).await;
    let url = format!("http://{}/v1/check", weir.http);
    let hasty = async |hits: u8| {
        let body = format!(r#"{{"domain":"api","hits":{hits}}}"#);
        try_http("POST", &url, &[("weir-timeout", b"500ms")], body.as_bytes()).await.unwrap().status
    };
    weir.call("").await;
    faults.hold_replies.store(true, SeqCst);
    assert_eq!(hasty(1).await, 200);
    // So that only the first reply ever comes.
    redis.tell("CLIENT PAUSE 20000 WRITE");
    assert_eq!(hasty(80).await, 200);
    faults.hold_replies.store(false, SeqCst);
    assert_eq!(hasty(80).await, 429);
}

#[tokio::test]
async fn refusals_that_are_recorded_do_not_keep_a_client_on_its_share() {
    let mut redis = RedisServer::start().await;
    let policy = "descriptors: [{ key: a, rate_limit: { unit: year, requests_per_unit: 10000 } }]";
    let (weir, _other) = (replica(policy, &redis.url()).await, replica(policy, &redis.url()).await);
    weir.until_it_counts(2).await;
    redis.stop().await;
    assert!(weir.call("a=1 #hits=5000").await.allowed());
    assert!(!weir.call("a=1 #hits=2").await.allowed());
    redis.start_again().await;
    eventually("Redis decides", async || weir.call("a=1 #hits=2").await.allowed()).await;
}
