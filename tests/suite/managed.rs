//! Servers that differ from a plain Redis as managed services do. A proxy in front of a real Redis
//! stands in for each.

use futures_util::future::join_all;
use weir::storage::Key;

use crate::support::{
    calls::Service,
    certificates::Authority,
    eventually, free_port, proxy,
    proxy::Disguise,
    redis::{Cluster, RedisServer},
    weir::{SERVING, Weir, command, replica},
};

const POLICY: &str = "limits: { hour: 20/hour }\nshared: { pool: 1000/hour }";

/// Has 24 tenants call at once, and checks that Redis decided all calls, and exactly.
async fn assert_exact(weir: &Weir) {
    let calls = (0..24).map(async |tenant| weir.passes(&format!("tenant={tenant}"), 30).await);
    assert_eq!(join_all(calls).await, [20; 24]);
    assert_eq!((weir.degraded().await, weir.metric("weir_store_up").await), (0, Some(1.0)));
}

async fn cluster_of_one(settings: &[&str]) -> RedisServer {
    let bus = free_port().to_string();
    let settings = [&["--cluster-enabled", "yes", "--cluster-port", &bus], settings].concat();
    let node = RedisServer::start_on(free_port(), &settings).await;
    node.tell("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("the Cluster is up", async || {
        node.ask::<String>("CLUSTER INFO").contains("state:ok")
    })
    .await;
    node
}

#[tokio::test]
async fn shards_behind_one_endpoint_are_found_out() {
    let node = cluster_of_one(&[]).await;
    let (url, _) =
        proxy::start_as(node.port, Disguise { hides_cluster: true, ..Disguise::default() }).await;
    let weir = replica(POLICY, &url).await;
    assert!(weir.process.log().contains("using a sharded Redis"));
    assert_exact(&weir).await;
}

#[tokio::test]
async fn a_flag_makes_every_run_keep_to_one_slot() {
    let redis = RedisServer::start().await;
    let weir = Weir::start(
        POLICY,
        &["--redis", &redis.url(), "--redis-timeout", "20s", "--redis-sharded"],
    )
    .await;
    let before = redis.script_runs();
    weir.call("tenant=first").await;
    assert_eq!(redis.script_runs() - before, 2);
    assert_exact(&weir).await;
}

#[tokio::test]
async fn servers_that_refuse_some_scripts_are_served_another_way() {
    let refusals: [fn(&str, usize) -> bool; 3] = [
        |_, keys| keys == 0,
        |script, _| script.starts_with("#!"),
        |script, _| script.contains("allow-cross-slot-keys"),
    ];
    for refusal in refusals {
        let redis = RedisServer::start().await;
        let disguise = Disguise { refuses_script: Some(refusal), ..Disguise::default() };
        assert_exact(&replica(POLICY, &proxy::start_as(redis.port, disguise).await.0).await).await;
    }
}

#[tokio::test]
async fn a_cluster_that_wants_every_key_declared_gets_them() {
    let cluster = Cluster::start().await;
    let refuses_script =
        Some((|script, _| script.contains("allow-cross-slot-keys")) as fn(&str, usize) -> bool);
    let (url, _) =
        proxy::start_as(cluster.nodes[1].port, Disguise { refuses_script, ..Disguise::default() })
            .await;
    cluster.announce(1, &url).await;
    let weir = replica(POLICY, &cluster.url()).await;
    assert!(weir.process.log().contains("one slot at a time"));
    assert_exact(&weir).await;
}

#[tokio::test]
async fn a_server_that_cannot_run_the_script_stops_the_start_with_the_cause() {
    let redis = RedisServer::start().await;
    let disguise = Disguise {
        refuses_script: Some(|script, _| script.contains("struct")),
        ..Disguise::default()
    };
    let (url, _) = proxy::start_as(redis.port, disguise).await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("weir.yaml"), "domain: api").unwrap();
    let mut serve = command();
    serve.args(["serve", "--redis", &url]).envs(SERVING).current_dir(&folder);
    let output = tokio::task::spawn_blocking(move || serve.output().unwrap()).await.unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("it cannot run Weir's script"), "{said}");
}

#[tokio::test]
async fn nodes_that_are_listed_by_ip_are_verified_against_the_seeds_name() {
    let (authority, port) = (Authority::new(), free_port());
    let [cert, key] = authority.issue("localhost");
    let tls = format!(
        "--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-auth-clients no \
         --tls-ca-cert-file {} --tls-cluster yes --cluster-announce-ip 127.0.0.1",
        authority.ca()
    );
    let _node = cluster_of_one(&tls.split_whitespace().collect::<Vec<_>>()).await;
    let url = format!("rediss://localhost:{port}");
    let weir = Weir::start(
        POLICY,
        &["--redis", &url, "--redis-tls-ca", &authority.ca(), "--redis-timeout", "20s"],
    )
    .await;
    assert!(weir.process.log().contains(&format!("Cluster at 127.0.0.1:{port}")));
    assert_exact(&weir).await;
}

#[tokio::test]
async fn a_primary_that_cannot_be_reached_shows_though_the_others_can() {
    let cluster = Cluster::start().await;
    cluster.announce(1, &format!("redis://127.0.0.1:{}", free_port())).await;
    let weir = replica(POLICY, &cluster.url()).await;
    assert!(weir.process.log().contains("cannot decide"));
    assert_eq!(weir.metric("weir_store_up").await, Some(0.0));
}

/// Redis 7.4 and Valkey 8.0 can let a script read a key of a moving slot, and then refuse its write.
#[tokio::test]
async fn calls_stay_exact_while_one_slot_is_moving() {
    let cluster = Cluster::start().await;
    let weir = replica("limits: { hour: 201/hour }", &cluster.url()).await;
    let key = |tenant: usize| Key::new(["api", "tenant", &tenant.to_string()]);
    let tenants: Vec<usize> = (0..).filter(|&tenant| key(tenant).slot() <= 5460).take(24).collect();
    join_all(tenants.iter().map(async |tenant| weir.call(&format!("tenant={tenant}")).await)).await;
    let (from, to) = (&cluster.nodes[0], &cluster.nodes[1]);
    let slot = key(tenants[0]).slot();
    to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", from.node_id()));
    from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", to.node_id()));
    let calls =
        tenants.iter().map(async |tenant| weir.passes(&format!("tenant={tenant}"), 210).await);
    assert_eq!((join_all(calls).await, weir.degraded().await), (vec![200; 24], 0));
}
