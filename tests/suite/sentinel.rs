//! Redis behind a real Sentinel.

use std::{fs, process::Command};

use crate::support::{
    calls::Service,
    eventually, free_port,
    process::Process,
    redis::RedisServer,
    weir::{Weir, command},
};

const POLICY: &str = "limits: { hour: 10/hour }";

async fn sentinel(settings: &str) -> RedisServer {
    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    fs::write(
        folder.path().join("sentinel.conf"),
        format!("bind 127.0.0.1\nport {port}\n{settings}"),
    )
    .unwrap();
    let process =
        Process::start(Command::new("redis-server").args(["sentinel.conf", "--sentinel"]), folder);
    eventually("the Sentinel is up", async || process.log().contains("+monitor")).await;
    RedisServer { process, port, settings: Vec::new() }
}

#[tokio::test]
async fn usage_survives_a_failover_with_no_restart() {
    let primary = RedisServer::start().await;
    let replica = primary.start_replica().await;
    let is_in_step =
        async || replica.ask::<String>("INFO replication").contains("master_link_status:up");
    eventually("the replica is in step", is_in_step).await;
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000",
        primary.port
    );
    let sentinel = sentinel(&watch).await;
    eventually("the replica is known", async || sentinel.process.log().contains("+slave")).await;

    // The first URL leads nowhere.
    let urls = format!("127.0.0.1:{},{}", free_port(), sentinel.url());
    let weir = Weir::start(POLICY, &["--redis", &urls, "--redis-timeout", "20s"]).await;
    assert_eq!(weir.passes("tenant=a", 4).await, 4);
    let value = |server: &RedisServer| server.ask::<Vec<u8>>(&format!("GET {}", primary.keys()[0]));
    eventually("the usage is replicated", async || value(&replica) == value(&primary)).await;

    drop(primary);
    // Nobody would know whether a call that meets the dead connection has run.
    weir.call("#hits=0").await;
    assert_eq!(weir.passes("tenant=a", 2).await, 2);
    weir.until_recovered("tenant=a").await;
    assert_eq!(weir.passes("tenant=a", 10).await, 4);

    // The primary stays in use with no Sentinel to vouch for it.
    drop(sentinel);
    weir.tell("block b");
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    assert_eq!(weir.metric("weir_store_up").await, Some(1.0));
}

#[tokio::test]
async fn sentinels_may_have_their_own_password_and_several_primaries() {
    let (unused, primary) = (
        RedisServer::start().await,
        RedisServer::start_on(free_port(), &["--requirepass", "data"]).await,
    );
    let sentinel = sentinel(&format!(
        "requirepass watch\nsentinel monitor other 127.0.0.1 {} 1\nsentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main data",
        unused.port, primary.port
    ))
    .await;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.yaml"), format!("domain: api\n{POLICY}")).unwrap();
    let url = format!("REDIS_URL=main,127.0.0.1:{}", sentinel.port);
    let variables = ["REDIS_TYPE=SENTINEL", &url, "REDIS_AUTH=data", "REDIS_SENTINEL_AUTH=watch"];
    let weir = Weir::as_ratelimit(folder, &variables).await;
    assert_eq!((weir.passes("tenant=a", 12).await, unused.keys().len()), (10, 0));

    for (flags, cause) in [
        (format!("--redis :watch@127.0.0.1:{}", sentinel.port), "--redis-sentinel: main, other"),
        (format!("--redis {} --redis-sentinel main", unused.url()), "not a Sentinel"),
        (
            format!("--redis {} --redis-sentinel main --redis-sentinel-auth watch", sentinel.url()),
            "its primary",
        ),
    ] {
        let mut serve = command();
        serve.args(["serve", "--policy", "config.yaml"]).args(flags.split(' '));
        let said = serve.current_dir(&weir.process.folder).output().unwrap().stderr;
        let said = String::from_utf8(said).unwrap();
        assert!(said.contains(cause), "{flags}: {said}");
    }
}
