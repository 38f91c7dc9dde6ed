//! The binary under the name `ratelimit`.

use std::{fs, os::unix::fs::symlink};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, UdpSocket},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{
    calls::Service,
    eventually, free_port, get,
    redis::RedisServer,
    try_http,
    weir::{Weir, ratelimit},
};

const CONFIG: &str = "domain: api
descriptors:
  - key: plan
    value: free
    descriptors:
      - { key: user, rate_limit: { unit: year, requests_per_unit: 5 } }
  - { key: ip, detailed_metric: true, shadow_mode: true, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: authority, value: shop, rate_limit: { unit: year, requests_per_unit: 1 } }
  - { key: api_key, value_to_metric: true, rate_limit: { unit: year, requests_per_unit: 0 } }
";

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("config")).unwrap();
    fs::write(folder.path().join("config/limits"), CONFIG).unwrap();
    folder
}

async fn start(variables: &[&str]) -> (Weir, RedisServer) {
    let redis = RedisServer::start().await;
    let url = format!("REDIS_URL=127.0.0.1:{}", redis.port);
    (Weir::as_ratelimit(folder(), &[&[&*url], variables].concat()).await, redis)
}

#[tokio::test]
async fn it_serves_what_deployments_rely_on() {
    let (weir, redis) = start(&[
        "CACHE_KEY_PREFIX={team}:",
        "LIMIT_RESPONSE_HEADERS_ENABLED=True",
        "LIMIT_REMAINING_HEADER=X-Left",
        "REDIS_POOL_SIZE=4",
        "REDIS_TLS_CACERT=/unused",
        "GRPC_MAX_CONNECTION_AGE=1h30m",
    ])
    .await;
    let body = r#"{"domain":"api","descriptors":[{"entries":[{"key":"plan","value":"free"},{"key":"user","value":"a"}]}],"hits_addend":5}"#;
    let url = format!("http://{}/json", weir.http);
    let answer = try_http("POST", &url, &[], body.as_bytes()).await.unwrap();
    assert_eq!(
        (answer.status, answer.number("ratelimit-limit"), answer.number("x-left")),
        (200, Some(5), Some(0))
    );
    assert_eq!(
        answer.json()["statuses"][0]["currentLimit"],
        json!({ "requestsPerUnit": 5, "unit": "YEAR" })
    );
    assert_eq!(try_http("POST", &url, &[], body.as_bytes()).await.unwrap().status, 429);
    assert!(matches!(&redis.keys()[..], [key] if key.starts_with("%7Bteam}:weir:1:{")));

    let rules = get(&format!("http://{}/rlconfig", weir.admin)).await.body;
    let first =
        "api.plan_free.user: unit=YEAR requests_per_unit=5, shadow_mode: false, quota_mode: false";
    assert_eq!((rules.lines().next(), rules.lines().count()), (Some(first), 4));
    let health = HealthCheckRequest { service: "ratelimit".into() };
    assert_eq!(
        HealthClient::new(weir.channel.clone()).check(health).await.unwrap().get_ref().status,
        1
    );
    assert!(weir.process.log().contains("no effect: REDIS_POOL_SIZE, REDIS_TLS_CACERT\""));

    // A liveness probe must not restart it for an outage of Redis.
    drop(redis);
    eventually("Redis is missed", async || weir.metric("weir_store_up").await == Some(0.0)).await;
    assert_eq!(get(&format!("http://{}/healthcheck", weir.http)).await.body, "OK");
}

#[tokio::test]
async fn one_redis_serves_where_a_second_is_asked_for() {
    let redis = RedisServer::start().await;
    let url = format!("REDIS_URL=:{}", redis.port);
    let weir = Weir::as_ratelimit(folder(), &[&url, "REDIS_PERSECOND=true"]).await;
    assert_eq!(weir.passes("authority=shop", 2).await, 1);
    assert_eq!(redis.keys().len(), 1);
    assert!(weir.process.log().contains("REDIS_PERSECOND (the one Redis of REDIS_URL serves"));
    let series = r#"ratelimit_service_rate_limit_total_hits{domain="api",key1="authority_shop"}"#;
    assert_eq!(weir.metric(series).await, Some(2.0));
}

#[tokio::test]
async fn what_cannot_be_honoured_stops_the_start() {
    let folder = folder();
    for (variables, cause) in [
        ("BACKEND_TYPE=memcache", "BACKEND_TYPE"),
        ("REDIS_AWS_IAM_AUTH=1", "IAM"),
        ("REDIS_TLS=true", "REDIS_URL is a socket's path"),
        ("REDIS_TYPE=sentinel REDIS_AUTH=hush", "the primary's name"),
        ("REDIS_URL=redis://:hush@host:port", "Redis URL 1 is not valid"),
        ("GRPC_SERVER_USE_TLS=true", "check GRPC_SERVER_TLS_"),
        ("GRPC_SERVER_USE_TLS=yes", "GRPC_SERVER_USE_TLS is `yes`"),
        (
            "GRPC_SERVER_USE_TLS=1 GRPC_SERVER_TLS_CERT=a GRPC_SERVER_TLS_KEY=b GRPC_CLIENT_TLS_SAN=c",
            "check GRPC_CLIENT_TLS_CACERT",
        ),
        ("CONFIG_TYPE=etcd", "CONFIG_TYPE"),
        ("PORT=http", "check PORT"),
        ("REDIS_TIMEOUT=10", "REDIS_TIMEOUT is `10`"),
        ("RUNTIME_SUBDIRECTORY=missing", "./missing/config: cannot read"),
    ] {
        let variables: Vec<&str> = variables.split(' ').collect();
        let output = ratelimit(&variables).current_dir(&folder).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && said.contains(cause) && !said.contains("hush"),
            "{variables:?}: {said}"
        );
    }
}

#[tokio::test]
async fn it_follows_a_swapped_root_and_uses_unix_sockets() {
    let (sockets, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let [of_redis, of_grpc] =
        ["redis", "grpc"].map(|name| sockets.path().join(name).display().to_string());
    let _redis =
        RedisServer::start_on(free_port(), &["--unixsocket", &of_redis, "--requirepass", "p@ss/#"])
            .await;
    drop(std::os::unix::net::UnixListener::bind(&of_grpc).unwrap());

    let (first, second, root) = (folder(), folder(), home.path().join("current"));
    fs::write(second.path().join("config/limits"), CONFIG.replace(": 5", ": 7")).unwrap();
    symlink(&first, &root).unwrap();
    fs::write(home.path().join("password"), "p@ss/#\n").unwrap();
    let variables = [
        "RUNTIME_ROOT=current",
        "REDIS_AUTH_FILE=password",
        &format!("REDIS_URL={of_redis}"),
        &format!("GRPC_UDS={of_grpc}"),
    ];
    let weir = Weir::as_ratelimit(home, &variables).await;
    assert_eq!(weir.passes("plan=free user=a", 9).await, 5);

    symlink(&second, root.with_extension("new")).unwrap();
    fs::rename(root.with_extension("new"), root).unwrap();
    eventually("it reloads", async || {
        weir.metric("ratelimit_service_config_load_success").await == Some(2.0)
    })
    .await;
    assert_eq!(weir.passes("plan=free user=a", 9).await, 2);
}

#[tokio::test]
async fn prometheus_gets_the_usual_names_within_the_bound() {
    let address = format!("127.0.0.1:{}", free_port());
    let variables = [
        "USE_PROMETHEUS=true",
        &format!("PROMETHEUS_ADDR={address}"),
        "WEIR_MAX_LIMITED_SERIES=20",
    ];
    let (weir, _redis) = start(&variables).await;
    assert_eq!(weir.passes("plan=free user=a", 7).await, 5);
    assert_eq!(weir.passes("api_key=hush", 1).await, 0);
    assert_eq!(weir.passes("ip=192.0.2.1", 3).await, 3);
    for client in 0..100 {
        weir.call(&format!("ip=c{client}")).await;
    }

    let page = get(&format!("http://{address}/metrics")).await.body;
    for line in [
        r#"ratelimit_service_rate_limit_total_hits{domain="api",key1="plan_free",key2="user"} 7"#,
        r#"ratelimit_service_rate_limit_within_limit{domain="api",key1="plan_free",key2="user"} 5"#,
        r#"ratelimit_service_rate_limit_near_limit{domain="api",key1="plan_free",key2="user"} 1"#,
        r#"ratelimit_service_rate_limit_over_limit{domain="api",key1="plan_free",key2="user"} 2"#,
        r#"ratelimit_service_rate_limit_shadow_mode{domain="api",key1="ip_192_0_2_1"} 2"#,
        r#"ratelimit_service_rate_limit_total_hits{domain="api",key1="ip"} 82"#,
        r#"ratelimit_service_total_requests{grpc_method="ShouldRateLimit"} 111"#,
        r#"ratelimit_service_response_time_seconds_count{grpc_method="ShouldRateLimit"} 111"#,
        r#"weir_limited_total{domain="api",client="user=a",endpoint="none",limit="plan_free.user"} 2"#,
        r#"weir_shadow_total{domain="api",client="ip=192.0.2.1",endpoint="none",limit="ip"} 2"#,
        r#"weir_limit_applied_total{domain="api",limit="ip"} 103"#,
    ] {
        assert!(page.lines().any(|other| other == line), "{line}\n{page}");
    }
    assert_eq!(page.matches("_total_hits{").count(), 22);
    assert!(!page.contains("hush"));
}

#[tokio::test]
async fn statsd_gets_each_hit_once_and_the_last_at_shutdown() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = format!("STATSD_PORT={}", listener.local_addr().unwrap().port());
    let variables = [
        "USE_STATSD=",
        "STATSD_HOST=127.0.0.1",
        &port,
        "STATS_FLUSH_INTERVAL=0.05s",
        "EXTRA_TAGS=zone:a.1",
    ];
    let (mut weir, _redis) = start(&variables).await;
    let mut received = String::new();
    let mut receive_until = async |total: u64| loop {
        let prefix = "ratelimit.service.rate_limit.api.plan_free.user.total_hits.__zone=a_1:";
        let counts =
            received.lines().filter_map(|line| line.strip_prefix(prefix)?.strip_suffix("|c"));
        let sum: u64 = counts.map(|count| count.parse::<u64>().unwrap()).sum();
        if sum >= total {
            return assert_eq!(sum, total);
        }
        let accepted = tokio::time::timeout(crate::support::PATIENCE, listener.accept()).await;
        accepted.unwrap().unwrap().0.read_to_string(&mut received).await.unwrap();
    };
    weir.passes("plan=free user=a", 3).await;
    receive_until(3).await;
    weir.passes("plan=free user=a", 4).await;
    weir.process.signal(Signal::TERM);
    assert!(weir.process.exit_status().await.success());
    receive_until(7).await;
    assert!(received.contains("ratelimit_server.ShouldRateLimit.response_time.__zone=a_1:"));
}

#[tokio::test]
async fn dogstatsd_gets_tags_its_own_way() {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let port = format!("STATSD_PORT={}", socket.local_addr().unwrap().port());
    let variables = [
        "USE_DOG_STATSD=true",
        "STATSD_HOST=127.0.0.1",
        &port,
        "STATS_FLUSH_INTERVAL=50ms",
        "EXTRA_TAGS=zone:a",
    ];
    let _running = start(&variables).await;
    let mut packet = Vec::with_capacity(2000);
    tokio::time::timeout(crate::support::PATIENCE, socket.recv_buf(&mut packet))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(packet, b"ratelimit.service.config_load_success:1|c|#zone:a\n");
}
