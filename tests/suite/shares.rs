//! What each of several replicas admits while Redis is slow or away, and what is charged for it.

use std::{fs, sync::atomic::Ordering::SeqCst};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    calls::Service,
    eventually,
    fleet::{fleet, until_charged},
    in_process::Stores,
    proxy,
    redis::RedisServer,
    weir::{SERVING, Weir, command},
};

/// How many calls pass, of so many that go to each replica in turn.
async fn passes_on_all(replicas: &[Weir], call: &str, rounds: usize) -> usize {
    let mut passed = 0;
    for weir in replicas.iter().cycle().take(rounds * replicas.len()) {
        passed += usize::from(weir.call(call).await.allowed());
    }
    passed
}

#[tokio::test]
async fn a_call_that_fits_what_was_left_passes_on_every_replica() {
    let policy = "limits:
  login: { rate: 5/min, match: { to: login } }
  daily: { quota: 10/day, match: { to: daily } }
  jobs: { concurrent: 5, match: { to: jobs } }
  tokens: { rate: 100000/min, meter: tokens, match: { to: tokens } }";
    let redis = RedisServer::start().await;
    let replicas = fleet(10, policy, &["--redis", &redis.url(), "--redis-timeout", "300ms"]).await;
    let calls = |n| {
        [
            "to=login".into(),
            "to=daily".into(),
            format!("to=jobs lease={n}"),
            "to=tokens meter=tokens #hits=12000".to_owned(),
        ]
    };
    for (number, weir) in replicas[..3].iter().enumerate() {
        for call in calls(number) {
            assert!(weir.call(&call).await.allowed(), "{call}");
        }
    }
    redis.process.signal(Signal::STOP);
    join_all(replicas.iter().enumerate().map(async |(number, weir)| {
        for call in calls(number + 3) {
            assert!(weir.call(&call).await.allowed(), "{call} on replica {number}");
        }
        // Only the replica's share is used up, so the client need not wait for the day to end.
        let wait = weir.call("to=daily #hits=2").await.retry_after();
        // The first replica has seen only its own calls, and so takes the limit to be all its own.
        assert_eq!(wait, (number > 0).then_some(1));
    }))
    .await;
}

#[tokio::test]
async fn a_client_keeps_what_it_had_left_however_it_spreads_its_calls() {
    let mut redis = RedisServer::start().await;
    let replicas = fleet(
        10,
        "limits: { hour: 100/hour }",
        &["--redis", &redis.url(), "--redis-timeout", "20s"],
    )
    .await;
    for tenant in ["tenant=one", "tenant=floods"] {
        assert_eq!(replicas[0].passes(tenant, 20).await, 20);
    }
    assert_eq!(passes_on_all(&replicas, "tenant=even", 2).await, 20);

    redis.stop().await;
    assert_eq!(replicas[0].passes("tenant=one", 90).await, 80);
    let even = passes_on_all(&replicas, "tenant=even", 12).await;
    assert!((80..=90).contains(&even), "{even}");
    assert_eq!(passes_on_all(&replicas, "tenant=floods", 85).await, 80 + 9 * 10);

    redis.start_again().await;
    for (tenant, admitted) in [("one", 100), ("even", 20 + even as u64), ("floods", 190)] {
        until_charged(&replicas, tenant, "hour", admitted).await;
    }
}

#[tokio::test]
async fn a_redis_that_is_too_far_charges_what_was_admitted_and_does_not_pass_for_healthy() {
    let redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let policy = "limits: { minute: 100/hour, month: { quota: 10000/10years } }";
    let replicas = fleet(2, policy, &["--redis", &url, "--redis-timeout", "20s"]).await;
    faults.delay.store(80, SeqCst);

    let (weir, mut admitted) = (&replicas[0], 0);
    let mut call = async || {
        let answer = weir.v1("check", "a", json!({}), "20ms").await;
        admitted += u64::from(answer["allowed"] == true);
        (answer["degraded"] == true, admitted)
    };
    assert_eq!(call().await, (true, 1));
    eventually("the limit is reached", async || call().await.1 >= 100).await;
    eventually("Redis is reported down", async || {
        call().await;
        weir.metric("weir_store_up").await == Some(0.0)
    })
    .await;
    assert_eq!(call().await.1, 100);
    assert!(weir.process.log().contains("deciding without Redis"));

    faults.delay.store(0, SeqCst);
    until_charged(&replicas, "a", "month", 100).await;
    eventually("Redis is reported up", async || weir.metric("weir_store_up").await == Some(1.0))
        .await;
    assert_eq!(weir.metric("weir_uncertain_total").await, Some(0.0));
}

#[tokio::test]
async fn a_call_that_redis_charges_late_though_it_was_refused_is_given_back() {
    let redis = RedisServer::start().await;
    let policy = "limits: { hour: 10/hour, month: { quota: 10000/10years } }";
    let replicas = fleet(2, policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    replicas[0].call("tenant=other").await;
    redis.process.signal(Signal::STOP);
    let calls = (0..8).map(|_| replicas[0].v1("check", "a", json!({}), "1s"));
    let admitted = join_all(calls).await.iter().filter(|answer| answer["allowed"] == true).count();
    assert_eq!(admitted, 5);
    redis.process.signal(Signal::CONT);
    until_charged(&replicas, "a", "month", 5).await;
}

#[tokio::test]
async fn leases_are_renewed_and_released_through_any_replica() {
    let mut redis = RedisServer::start().await;
    let replicas = fleet(
        3,
        "limits: { jobs: { concurrent: 5 } }",
        &["--redis", &redis.url(), "--redis-timeout", "20s"],
    )
    .await;
    for lease in 0..5 {
        assert!(replicas[0].call(&format!("tenant=holder lease={lease}")).await.allowed());
    }
    redis.stop().await;
    for (weir, lease) in replicas.iter().flat_map(|weir| (0..5).map(move |lease| (weir, lease))) {
        assert!(weir.call(&format!("tenant=holder lease={lease} #hits=0")).await.allowed());
    }
    assert!(!replicas[0].call("tenant=holder lease=more").await.allowed());
    for job in 0..40 {
        assert!(
            replicas[job % 3].call(&format!("tenant=serial lease={job}")).await.allowed(),
            "{job}"
        );
        replicas[(job + 1) % 3].call(&format!("tenant=serial release={job}")).await;
    }
    // A gateway releases the leases of refused requests too, and that must free nothing.
    let mut held = 0;
    for first in (0..60).step_by(12) {
        let lease = async |job: usize| {
            (job, replicas[job % 3].call(&format!("tenant=flood lease={job}")).await)
        };
        for (job, answer) in join_all((first..first + 12).map(lease)).await {
            match answer.allowed() {
                true => held += 1,
                false => {
                    drop(replicas[(job + 1) % 3].call(&format!("tenant=flood release={job}")).await)
                }
            }
        }
    }
    assert!((5..=10).contains(&held), "{held}");

    redis.start_again().await;
    for (tenant, held) in [("holder", 5), ("serial", 0), ("flood", held)] {
        until_charged(&replicas, tenant, "jobs", held).await;
    }
}

#[tokio::test]
async fn a_settlement_replaces_its_estimate_without_redis() {
    let mut redis = RedisServer::start().await;
    let policy = "limits: { tokens: { rate: 20000/hour, meter: tokens } }";
    let replicas = fleet(10, policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    let meters = json!({ "tokens": 1000 });
    let mut reservations = Vec::new();
    for tenant in ["same", "other"] {
        let answer = replicas[0].v1("reserve", tenant, json!({ "meters": meters }), "20s").await;
        reservations.push((tenant, answer["reservation"].clone()));
        replicas[1].used(tenant, "tokens").await;
    }
    redis.stop().await;
    for ((tenant, reservation), weir) in reservations.into_iter().zip(&replicas) {
        weir.v1("settle", tenant, json!({ "reservation": reservation, "meters": meters }), "20s")
            .await;
        assert_eq!(weir.used(tenant, "tokens").await, (1000, false), "{tenant}");
    }
    redis.start_again().await;
    until_charged(&replicas, "same", "tokens", 1000).await;
    until_charged(&replicas, "other", "tokens", 1000).await;
}

#[tokio::test]
async fn a_restart_without_redis_keeps_the_shares_the_copies_and_the_debts() {
    let mut redis = RedisServer::start().await;
    let policy = "limits: { month: { quota: 100/10years }, jobs: { concurrent: 1, lease: 1h } }";
    let flags = ["--redis", &redis.url(), "--redis-timeout", "20s"];
    let mut replicas = fleet(3, policy, &flags).await;
    assert_eq!(passes_on_all(&replicas, "tenant=spent #hits=50", 1).await, 2);
    replicas[0].call("tenant=spent #hits=0").await;
    assert!(replicas[0].call("tenant=worker lease=a").await.allowed());
    for weir in &replicas {
        let saved = || fs::read_dir(weir.process.path("weir-data")).unwrap().flatten();
        eventually("the directory is saved", async || {
            saved().any(|it| it.path().extension().is_some())
        })
        .await;
    }

    redis.stop().await;
    replicas[0].call("tenant=worker release=a").await;
    let mut admitted = passes_on_all(&replicas, "tenant=a", 20).await;
    for _ in 0..3 {
        let mut process = replicas.remove(0).process;
        process.signal(Signal::TERM);
        process.start_again(command().arg("serve").args(flags).envs(SERVING)).await;
        replicas.push(Weir::when_serving(process).await);
        admitted += passes_on_all(&replicas, "tenant=a", 20).await;
        assert_eq!(passes_on_all(&replicas, "tenant=spent", 2).await, 0);
    }
    assert_eq!(admitted, 102);

    redis.start_again().await;
    until_charged(&replicas, "a", "month", 102).await;
    until_charged(&replicas, "worker", "jobs", 0).await;
}

#[tokio::test]
async fn replicas_that_share_a_data_folder_each_go_on_from_one_file() {
    let (mut redis, data) = (RedisServer::start().await, tempfile::tempdir().unwrap());
    let (policy, url) = ("limits: { month: { quota: 100/10years } }", redis.url());
    let flags =
        ["--redis", &url, "--redis-timeout", "20s", "--data", data.path().to_str().unwrap()];
    let stop = async |replicas: Vec<Weir>| {
        for mut weir in replicas {
            weir.process.signal(Signal::TERM);
            weir.process.exit_status().await;
        }
    };
    let replicas = fleet(2, policy, &flags).await;
    replicas[1].call("tenant=spent #hits=10").await;
    replicas[0].call("tenant=spent #hits=90").await;
    replicas[1].call("tenant=also-spent #hits=100").await;
    redis.stop().await;
    assert_eq!(passes_on_all(&replicas, "tenant=a #hits=5", 1).await, 2);
    stop(replicas).await;

    let replicas = vec![Weir::start(policy, &flags).await, Weir::start(policy, &flags).await];
    assert_eq!(replicas[0].passes("tenant=spent", 2).await, 0);
    assert_eq!(passes_on_all(&replicas, "tenant=also-spent", 2).await, 0);
    stop(replicas).await;

    // Only one of the two comes back, and it writes back for both.
    let last = [Weir::start(policy, &flags).await];
    redis.start_again().await;
    for (tenant, used) in [("spent", 100), ("also-spent", 100), ("a", 10)] {
        until_charged(&last, tenant, "month", used).await;
    }
}

#[tokio::test]
async fn a_damaged_file_of_a_stopped_replica_stops_the_start_and_is_kept() {
    let redis = RedisServer::start().await;
    let flags = ["--redis", &redis.url()];
    let weir = Weir::start("limits: { hour: 10/hour }", &flags).await;
    weir.call("tenant=a").await;
    let mut process = weir.process;
    process.signal(Signal::TERM);
    process.exit_status().await;
    let mut files = fs::read_dir(process.path("weir-data")).unwrap().map(|it| it.unwrap().path());
    let file = files.find(|it| it.extension() == Some("bin".as_ref())).unwrap();
    fs::write(&file, fs::read(&file).unwrap().split_last().unwrap().1).unwrap();

    process.start_again(command().arg("serve").args(flags).envs(SERVING)).await;
    assert!(!process.exit_status().await.success());
    assert!(process.log().contains(".bin is damaged") && file.exists(), "{}", process.log());
}

#[tokio::test]
async fn buckets_are_charged_in_full_for_what_is_allowed_or_reported_without_redis() {
    let mut redis = RedisServer::start().await;
    let policy = "limits:
      open: { rate: 100/week, burst: 100, on_store_failure: allow }
      tokens: { rate: 1000/52weeks, burst: 1000, meter: tokens }";
    let replicas = fleet(3, policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    redis.stop().await;
    assert_eq!(passes_on_all(&replicas, "tenant=a", 20).await, 60);
    replicas[0].v1("settle", "b", json!({ "meters": { "tokens": 5000 } }), "30s").await;
    redis.start_again().await;
    until_charged(&replicas, "a", "open", 60).await;
    until_charged(&replicas, "b", "tokens", 5000).await;
}

#[tokio::test]
async fn what_was_presumed_in_one_outage_does_not_count_in_the_next() {
    let mut redis = RedisServer::start().await;
    let policy = "limits: { month: { quota: 3/10years } }";
    let replicas = fleet(3, policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    let weir = &replicas[0];
    redis.stop().await;
    assert!(weir.call("tenant=a").await.allowed());
    redis.start_again().await;
    eventually("the outage is over", async || {
        weir.process.log().contains("decides all calls again")
    })
    .await;
    redis.stop().await;
    assert!(weir.call("tenant=a").await.allowed());
}

#[tokio::test]
async fn a_changed_password_shows_as_an_outage_until_its_file_has_it() {
    let (redis, file) = (RedisServer::start().await, tempfile::NamedTempFile::new().unwrap());
    redis.tell("ACL SETUSER weir on >old ~* &* +@all");
    fs::write(&file, "weir:old").unwrap();
    let flags = ["--redis", &redis.url(), "--redis-auth-file", file.path().to_str().unwrap()];
    let replicas = fleet(1, "limits: { hour: 10/hour }", &flags).await;
    let is_up = async || replicas[0].metric("weir_store_up").await == Some(1.0);

    // The connection that checks Redis stays logged in, and the worker has yet to open its own.
    redis.tell("ACL SETUSER weir resetpass >new");
    assert!(replicas[0].call("tenant=a").await.allowed());
    eventually("it shows", async || !is_up().await).await;
    fs::write(&file, "weir:new").unwrap();
    until_charged(&replicas, "a", "hour", 1).await;
    eventually("Redis is up", is_up).await;
}

#[tokio::test]
async fn a_cancelled_call_is_given_back_and_costs_its_batch_nothing() {
    let mut redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let replicas =
        fleet(1, "limits: { hour: 10/hour }", &["--redis", &url, "--redis-timeout", "20s"]).await;
    let weir = &replicas[0];
    weir.call("tenant=other").await;
    faults.hold_replies.store(true, SeqCst);
    let is_in_redis = eventually("both calls are in Redis", async || redis.keys().len() == 3);
    let (stays, ()) = tokio::join!(weir.call("tenant=stays #hits=9"), async {
        tokio::select! {
            _ = weir.call("tenant=leaves #hits=9") => panic!("the reply is held"),
            () = is_in_redis => {}
        }
        // This is answered only after the cancellation has been read.
        weir.send(crate::support::calls::request("#hits=1 | #refund=1")).await.unwrap_err();
        faults.hold_replies.store(false, SeqCst);
    });
    assert!(stays.allowed());
    until_charged(&replicas, "leaves", "hour", 0).await;
    redis.stop().await;
    assert_eq!(weir.passes("tenant=stays", 5).await, 1);
}

/// A change that fails this test needs a new format version and a migration.
#[tokio::test]
async fn saved_replica_format_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    let saved = hex::decode(include_str!("saved_replica.hex").replace('\n', "")).unwrap();
    fs::write(folder.path().join("replica-Hl4YDUyGKMO5FqypOHc-a.bin"), saved).unwrap();
    let stores = Stores::without_redis(folder.path()).await;
    // It was one of two replicas. It had seen 40 used, and then admitted 10 and reserved 7 by itself.
    let weir = stores.replica("limits: { it: { quota: 100/year } }");
    assert_eq!((stores.debts(), weir.passes("tenant=a", 30).await), (2, 20));
}
