//! More calls, bytes or connections than a replica can take.

use std::{fs, process::Command, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{
    bare_grpc::Caller,
    calls::Service,
    eventually,
    process::Process,
    redis::RedisServer,
    weir::{HOME, SERVING, Weir},
};

#[tokio::test]
async fn a_caller_with_impossible_deadlines_sheds_only_its_own_calls() {
    let weir = Weir::start("limits: { hour: 1000000/hour }", &["--workers", "1"]).await;
    let caller = Caller::to(&weir).await;
    for _ in 0..60 {
        let good = join_all((0..50).map(|_| caller.call("tenant=good", "10S")));
        let (good, hasty) = tokio::join!(good, caller.call("tenant=hasty", "1u"));
        assert_eq!((good, hasty), (vec![Some(true); 50], None));
    }
}

/// The deadline is ten times Envoy's, as this build is that much slower than a release.
#[tokio::test]
async fn a_long_queue_of_its_own_does_not_make_it_decide_without_redis() {
    let redis = RedisServer::start().await;
    let flags = ["--redis", &redis.url(), "--redis-timeout", "20s", "--workers", "1"];
    let weir = Weir::start("limits: { hour: 100/hour }", &flags).await;
    let callers = join_all((0..8).map(|_| Caller::to(&weir))).await;
    let calls = stream::iter(0..16_000).map(|number| callers[number % 8].call("tenant=a", "200m"));
    let answers: Vec<_> = calls.buffer_unordered(8_000).collect().await;
    let admitted = answers.iter().filter(|&&answer| answer == Some(true)).count();
    assert_eq!((admitted + weir.passes("tenant=a", 101).await, weir.degraded().await), (100, 0));
}

#[tokio::test]
async fn a_known_refusal_and_other_clients_are_answered_while_a_flood_is_shed() {
    let redis = RedisServer::start().await;
    let flags = [
        "--redis",
        &redis.url(),
        "--redis-timeout",
        "60s",
        "--workers",
        "1",
        "--max-in-flight",
        "8",
    ];
    let weir = Weir::start("limits: { hour: 3/hour }", &flags).await;
    assert_eq!(weir.passes("tenant=over", 4).await, 3);
    redis.process.signal(Signal::STOP);

    let caller = Caller::to(&weir).await;
    let flood = join_all((0..100).map(|_| caller.call("tenant=flood", "60S")));
    let others = async {
        eventually("the flood is shed", async || {
            weir.metric("weir_shed_total").await == Some(92.0)
        })
        .await;
        // Two calls of other clients take the last places, so that the third has none.
        let waiting = join_all(["tenant=a", "tenant=b"].map(|call| caller.call(call, "60S")));
        let (waiting, refused) = tokio::join!(biased; waiting, async {
            let refused = caller.call("tenant=over", "60S").await;
            redis.process.signal(Signal::CONT);
            refused
        });
        assert_eq!((waiting, refused), (vec![Some(true); 2], Some(false)));
    };
    let (flood, ()) = tokio::join!(flood, others);
    assert_eq!(flood.iter().filter(|&&answer| answer == Some(true)).count(), 3);
}

#[tokio::test]
async fn what_is_nearest_its_limit_stays_longest() {
    let policy = "limits: { login: { rate: 5/hour, match: { to: login } }, big: { rate: 1000000/hour, match: { to: api } } }";
    let mut redis = RedisServer::start().await;
    let embedded = Weir::start(policy, &["--max-memory", "1MiB"]).await;
    let on_redis = Weir::start(
        policy,
        &["--max-memory", "1MiB", "--redis", &redis.url(), "--redis-timeout", "20s"],
    )
    .await;
    let logins: Vec<String> = (0..20).map(|user| format!("tenant=user{user} to=login")).collect();
    for weir in [&embedded, &on_redis] {
        for call in &logins {
            assert_eq!(weir.passes(call, 5).await, 5);
        }
        let newcomer =
            async |client| drop(weir.call(&format!("tenant={client} to=api #hits=20")).await);
        stream::iter(0..7_000).for_each_concurrent(64, newcomer).await;
        assert!(weir.metric("weir_evicted_total").await.unwrap() > 1_000.0);
    }
    redis.stop().await;
    for (weir, call) in
        [&embedded, &on_redis].into_iter().flat_map(|weir| logins.iter().map(move |it| (weir, it)))
    {
        assert!(!weir.call(call).await.allowed(), "{call}");
    }
}

#[tokio::test]
async fn bodies_that_stall_take_bounded_memory_together() {
    let weir = Weir::start("limits: { hour: 3/hour }", &[]).await;
    let head = format!("POST /json HTTP/1.1\r\nhost: weir\r\ncontent-length: {}\r\n\r\n", 4 << 20);
    let request = [head.as_bytes(), &vec![b' '; (4 << 20) - 1]].concat();
    let stall = async |_| {
        let mut socket = TcpStream::connect(&weir.http).await.unwrap();
        // Weir closes the connections that it has no room for.
        let _ = socket.write_all(&request).await;
        socket
    };
    let _stalled: Vec<_> = stream::iter(0..300).map(stall).buffer_unordered(20).collect().await;
    assert_eq!(weir.passes("tenant=a", 5).await, 3);
    assert!(weir.process.peak_bytes() < 250 << 20, "{}", weir.process.peak_bytes());
}

#[tokio::test]
async fn silent_connections_do_not_keep_callers_out() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    // The second limit cannot be raised.
    for limit in ["-Sn 1024", "-n 1024"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("weir.yaml"), "domain: api").unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args([
            "-c",
            &format!("ulimit {limit}; exec \"$0\" serve"),
            env!("CARGO_BIN_EXE_weir"),
        ]);
        let weir = Weir::when_serving(Process::start(
            shell.env_clear().env("HOME", HOME).envs(SERVING),
            folder,
        ))
        .await;
        let mut silent = Vec::new();
        for _ in 0..1_100 {
            silent.push(TcpStream::connect(&weir.http).await.unwrap());
        }
        // Silent connections time out by themselves only later than this.
        assert!(tokio::time::timeout(Duration::from_secs(20), weir.is_healthy()).await.unwrap());
        assert!(!weir.process.log().contains("WARN"), "{limit}");
    }
}
