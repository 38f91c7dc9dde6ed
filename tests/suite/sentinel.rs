//! Redis behind a real Sentinel.

use std::{cell::Cell, fs};

use futures_util::future::join_all;

use crate::support::{
    calls::Service,
    eventually,
    fleet::{fleet, until_charged},
    free_port,
    redis::{RedisServer, Sentinel},
    weir::{Weir, command},
};

const POLICY: &str = "limits: { hour: 10/hour }";

#[tokio::test]
async fn usage_survives_a_failover_with_no_restart() {
    let Sentinel { sentinel, primary, replica } = Sentinel::with_pair().await;
    // The first URL leads nowhere.
    let urls = format!("127.0.0.1:{},{}", free_port(), sentinel.url());
    let weir = Weir::start(POLICY, &["--redis", &urls, "--redis-timeout", "20s"]).await;
    assert_eq!(weir.passes("tenant=a", 4).await, 4);
    let value = |server: &RedisServer| server.ask::<Vec<u8>>(&format!("GET {}", primary.keys()[0]));
    eventually("the usage is replicated", async || value(&replica) == value(&primary)).await;

    drop(primary);
    assert_eq!(weir.passes("tenant=a", 2).await, 2);
    weir.until_recovered("tenant=a").await;
    assert_eq!(weir.passes("tenant=a", 10).await, 4);

    // The primary stays in use with no Sentinel to vouch for it.
    drop(sentinel);
    weir.tell("block b");
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    assert_eq!(weir.metric("weir_store_up").await, Some(1.0));
}

/// Sentinel promotes the replica while the old primary goes on taking writes, which are then lost.
#[tokio::test]
async fn a_failover_under_load_loses_no_charge() {
    let Sentinel { sentinel, primary, replica: _replica } = Sentinel::with_pair().await;
    let policy = "limits: { all: { quota: 100000000/10years } }";
    let replicas = fleet(2, policy, &["--redis", &sentinel.url(), "--redis-timeout", "20s"]).await;
    let (is_over, admitted) = (Cell::new(false), Cell::new(0));
    let calls = join_all(replicas.iter().map(async |weir| {
        while !is_over.get() {
            let passed = weir.passes_at_once("tenant=a", 8, 8).await;
            admitted.update(|admitted| admitted + passed as u64);
        }
    }));
    let failover = async {
        eventually("a failover begins", async || {
            sentinel.try_ask::<()>("SENTINEL FAILOVER main").is_ok()
        })
        .await;
        for weir in &replicas {
            eventually("the loss is found", async || weir.process.log().contains("putting back"))
                .await;
        }
        let before = admitted.get();
        eventually("calls go on", async || admitted.get() > before + 200).await;
        is_over.set(true);
    };
    tokio::join!(calls, failover);
    until_charged(&replicas, "a", "all", admitted.get()).await;
    assert!(sentinel.ask::<String>("CLIENT LIST").contains("sub=2") && primary.script_runs() > 0);
}

#[tokio::test]
async fn sentinels_may_have_their_own_password_and_several_primaries() {
    let (unused, primary) = (
        RedisServer::start().await,
        RedisServer::start_on(free_port(), &["--requirepass", "data"]).await,
    );
    let sentinel = Sentinel::start(&format!(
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
