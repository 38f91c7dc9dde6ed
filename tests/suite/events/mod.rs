//! What Weir tells of what has happened: refused calls, webhooks, and reloads in the audit log.

mod refusals;
mod reloads;
mod webhooks;

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::support::{
    in_process::Stores,
    weir::{SERVING, Weir, command},
};

fn flags_for(stores: &Stores, more: &[&str]) -> Vec<String> {
    let redis = stores.servers.first().map(|server| format!("--redis={}", server.url()));
    let usual = ["--workers=2", "--redis-timeout=20s"].iter().chain(more);
    usual.map(|flag| flag.to_string()).chain(redis).collect()
}

/// Starts one replica on the embedded store, and two on Redis.
async fn replicas(stores: &Stores, policy: &str, more: &[&str]) -> Vec<Weir> {
    let flags = flags_for(stores, more);
    let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
    let count = if stores.servers.is_empty() { 1 } else { 2 };
    join_all((0..count).map(|_| Weir::start(policy, &flags))).await
}

/// Stops all replicas, and then starts the first again in its folder.
async fn restart(mut replicas: Vec<Weir>, stores: &Stores, more: &[&str]) -> Weir {
    replicas.iter().for_each(|weir| weir.process.signal(Signal::TERM));
    for weir in &mut replicas {
        assert!(weir.process.exit_status().await.success());
        assert!(!weir.process.log().contains("hush"), "a secret is in the log");
    }
    let mut process = replicas.remove(0).process;
    process.start_again(command().arg("serve").args(flags_for(stores, more)).envs(SERVING)).await;
    Weir::when_serving(process).await
}
