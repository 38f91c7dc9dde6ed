//! From one store to another, with the same data folder.

use std::{fs, path::Path};

use rustix::process::Signal;

use super::{POLICY, size};
use crate::support::{
    calls::Service,
    eventually,
    process::Process,
    redis::RedisServer,
    weir::{SERVING, Weir, command},
};

#[tokio::test]
async fn redis_is_refused_until_the_data_folders_tenants_are_moved() {
    let redis = RedisServer::start().await;
    let mut old = Weir::start(POLICY, &[]).await;
    for line in ["tenant set acme --tier pro", "key add acme k-acme", "block abuser --for 1h"] {
        old.tell(line);
    }
    let (audit, migrate) = (old.json("audit"), format!("migrate --redis {}", redis.url()));
    assert!(old.run(&migrate).1.contains("another process is using it"));
    old.process.signal(Signal::TERM);
    old.process.exit_status().await;

    let mut serve = command();
    serve.args(["serve", "--redis", &redis.url()]).envs(SERVING).current_dir(&old.process.folder);
    let output = serve.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "{said}");
    assert!(
        said.contains("2 in domain `api`") && said.contains("`weir migrate --data ./weir-data")
    );

    assert!(old.tell(&migrate).starts_with("Moved 2 records"));
    let data = old.process.path("weir-data");
    let flags =
        ["--redis", &redis.url(), "--redis-timeout", "20s", "--data", data.to_str().unwrap()];
    let new = Weir::start(POLICY, &flags).await;
    assert_eq!(size(&new, "api_key=k-acme").await, 5);
    assert!(new.call("tenant=abuser").await.retry_after().is_some());
    assert_eq!(new.json("audit"), audit);
    assert_eq!(new.json("audit abuser").as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_folder_whose_tenants_were_imported_does_not_stop_the_start() {
    let redis = RedisServer::start().await;
    let mut old = Weir::start(POLICY, &[]).await;
    old.tell("tenant set acme --tier pro");
    let export = old.tell("tenant export");
    old.process.signal(Signal::TERM);
    old.process.exit_status().await;
    super::replica(&redis.url()).await.api("POST import", &export).await.unwrap();

    let data = old.process.path("weir-data");
    let flags =
        ["--redis", &redis.url(), "--redis-timeout", "20s", "--data", data.to_str().unwrap()];
    assert_eq!(size(&Weir::start(POLICY, &flags).await, "tenant=acme").await, 5);
}

async fn serve(data: &Path, flags: &str) -> Weir {
    let flags = format!("--redis-timeout 20s --data {} {flags}", data.display());
    Weir::start(POLICY, &flags.split_whitespace().collect::<Vec<_>>()).await
}

async fn stop(mut weir: Weir) {
    weir.process.signal(Signal::TERM);
    weir.process.exit_status().await;
}

/// A data folder whose service had a paying tenant in this Redis, and stopped right after adding it.
async fn folder_of(redis: &RedisServer) -> tempfile::TempDir {
    let data = tempfile::tempdir().unwrap();
    let weir = serve(data.path(), &format!("--redis {}", redis.url())).await;
    weir.tell("tenant set acme --tier pro");
    weir.tell("key add acme k-acme");
    stop(weir).await;
    data
}

fn try_to_serve(data: &Path, flags: &str) -> Process {
    let (folder, mut serve) = (tempfile::tempdir().unwrap(), command());
    fs::write(folder.path().join("weir.yaml"), format!("domain: api\n{POLICY}")).unwrap();
    serve.args(["serve", "--data"]).arg(data).args(flags.split_whitespace()).envs(SERVING);
    Process::start(&mut serve, folder)
}

#[tokio::test]
async fn another_store_is_refused_until_the_snapshot_is_moved_as_the_error_says() {
    let (first, second) = (RedisServer::start().await, RedisServer::start().await);
    let data = folder_of(&first).await;
    for (url, flags) in [
        (first.url(), format!("--redis {} --redis-prefix v2", first.url())),
        (second.url(), format!("--redis {}", second.url())),
        (String::new(), String::new()),
    ] {
        let mut said = String::new();
        for _ in 0..2 {
            let mut refused = try_to_serve(data.path(), &flags);
            assert!(!refused.exit_status().await.success(), "{flags}");
            said = refused.log();
            assert!(said.contains("1 in domain `api`"), "{said}");
        }
        let remedy = said.split("`weir ").nth(1).unwrap().split('`').next().unwrap();
        let moved = command().args(remedy.replace(" URL", &format!(" {url}")).split(' ')).output();
        assert!(moved.unwrap().stdout.starts_with(b"Moved 1 record to "), "{remedy}");

        let weir = serve(data.path(), &flags).await;
        assert_eq!(size(&weir, "api_key=k-acme").await, 5, "{flags}");
        stop(weir).await;
    }
}

#[tokio::test]
async fn another_redis_that_is_away_at_the_start_is_refused_once_it_answers() {
    let (first, mut second) = (RedisServer::start().await, RedisServer::start().await);
    let (data, flags) = (folder_of(&first).await, format!("--redis {}", second.url()));
    second.stop().await;
    let mut unready = Weir::when_serving(try_to_serve(data.path(), &flags)).await;
    second.start_again().await;
    for refused in [&mut unready.process, &mut try_to_serve(data.path(), &flags)] {
        assert!(!refused.exit_status().await.success());
        assert!(refused.log().contains("`weir migrate"));
    }
}

#[tokio::test]
async fn the_same_redis_starts_under_another_url_and_gets_back_what_it_has_lost() {
    let redis = RedisServer::start().await;
    let data = folder_of(&redis).await;
    let renamed = format!("--redis {}", redis.url().replace("127.0.0.1", "localhost"));
    let weir = serve(data.path(), &renamed).await;
    assert_eq!(size(&weir, "api_key=k-acme").await, 5);
    stop(weir).await;

    redis.tell("FLUSHALL");
    assert_eq!(size(&serve(data.path(), &renamed).await, "api_key=k-acme").await, 5);
    assert_eq!(size(&super::replica(&redis.url()).await, "api_key=k-acme").await, 5);
}

#[tokio::test]
async fn several_services_may_share_a_folder() {
    let redis = RedisServer::start().await;
    let (data, flags) = (folder_of(&redis).await, format!("--redis {}", redis.url()));
    let policy = tempfile::tempdir().unwrap();
    fs::write(policy.path().join("weir.yaml"), "domain: shop").unwrap();
    let shop = ["--redis", &redis.url(), "--redis-prefix", "shop", "--data"];
    Weir::start_in(policy, &[&shop[..], &[data.path().to_str().unwrap()]].concat()).await;

    // This one has the same domain. It first starts beside the other, and then alone.
    let (first, twin) = (serve(data.path(), &flags).await, format!("{flags} --redis-prefix twin"));
    let second = serve(data.path(), &twin).await;
    let migrate = format!("migrate --data {} {twin}", data.path().display());
    assert!(first.run(&migrate).1.contains("stop it first"));
    stop(first).await;
    stop(second).await;
    let second = serve(data.path(), &twin).await;
    eventually("it warns", async || second.process.log().contains("unless it is another")).await;
    assert_eq!(size(&serve(data.path(), &flags).await, "api_key=k-acme").await, 5);
}
