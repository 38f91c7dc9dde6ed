//! From the embedded store to Redis.

use rustix::process::Signal;

use super::{POLICY, size};
use crate::support::{
    calls::Service,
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
