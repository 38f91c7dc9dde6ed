//! TLS on the listeners, and to Redis.

use std::{fs, process::Command};

use weir::{proto::envoy::RateLimitServiceClient, tls::ClientFiles};

use crate::support::{
    calls::{Service, request},
    certificates::Authority,
    eventually, free_port,
    redis::RedisServer,
    try_http,
    weir::{Weir, command},
};

const POLICY: &str = "limits: { hour: 3/hour }";

async fn is_served(weir: &Weir, client: &ClientFiles) -> bool {
    let channel = client.grpc_endpoint(&weir.grpc, false, None).unwrap().connect_lazy();
    RateLimitServiceClient::new(channel).should_rate_limit(request("tenant=a")).await.is_ok()
}

/// By curl, whose TLS is not ours.
fn is_healthy(address: &str, client: &ClientFiles) -> bool {
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--noproxy", "*", "--cacert"]).args(&client.ca);
    if let Some((cert, key)) = &client.identity {
        curl.arg("--cert").arg(cert).arg("--key").arg(key);
    }
    curl.arg(format!("https://{address}/healthcheck")).output().unwrap().status.success()
}

#[tokio::test]
async fn each_port_lets_in_only_the_right_clients() {
    let (ours, other) = (Authority::new(), Authority::new());
    let [cert, key] = ours.issue("127.0.0.1");
    let flags = format!(
        "--tls-cert {cert} --tls-key {key} --tls-client-ca {} --tls-client-name envoy.test --tls-client-on grpc,http",
        ours.ca()
    );
    let weir = Weir::start(POLICY, &flags.split(' ').collect::<Vec<_>>()).await;
    let right = ours.issue("envoy.test");
    for (identity, is_right) in [
        (Some(right.clone()), true),
        (Some(ours.issue("intruder.test")), false),
        (Some(other.issue("envoy.test")), false),
        (None, false),
    ] {
        let client = ours.trusted_by(identity);
        assert_eq!(is_served(&weir, &client).await, is_right, "{client:?}");
        assert_eq!(is_healthy(&weir.http, &client), is_right, "{client:?}");
        assert!(is_healthy(&weir.admin, &client));
    }
    assert!(weir.send(request("tenant=a")).await.is_err());
    assert!(try_http("GET", &format!("http://{}/metrics", weir.admin), &[], b"").await.is_none());

    let check = [
        "check",
        "--grpc",
        &weir.grpc,
        "--tls-ca",
        &ours.ca(),
        "--tls-cert",
        &right[0],
        "--tls-key",
        &right[1],
    ];
    assert!(command().args(check).output().unwrap().stdout.starts_with(b"Allowed"));
}

#[tokio::test]
async fn renewed_files_count_and_half_renewed_ones_do_no_harm() {
    let (old, new) = (Authority::new(), Authority::new());
    let ([cert, key], [new_cert, new_key]) = (old.issue("127.0.0.1"), new.issue("127.0.0.1"));
    let weir =
        Weir::start(POLICY, &["--tls-cert", &cert, "--tls-key", &key, "--tls-on", "grpc"]).await;
    assert!(weir.is_healthy().await && !is_served(&weir, &new.trusted_by(None)).await);

    fs::copy(new_cert, cert).unwrap();
    eventually("the mismatch is seen", async || weir.process.log().contains("do not go together"))
        .await;
    assert!(is_served(&weir, &old.trusted_by(None)).await);
    fs::copy(new_key, key).unwrap();
    eventually("the new one serves", async || is_served(&weir, &new.trusted_by(None)).await).await;
}

#[test]
fn a_wrong_file_stops_the_start_and_is_named() {
    let authority = Authority::new();
    let ([cert, key], [_, other_key]) = (authority.issue("a"), authority.issue("b"));
    for (flags, cause) in [
        (format!("--tls-cert {key} --tls-key {key}"), "a.key holds no certificate"),
        (format!("--tls-cert {cert} --tls-key {cert}"), "a.crt holds no unencrypted private key"),
        (format!("--tls-cert {cert} --tls-key {other_key}"), "do not go together"),
        (
            format!("--tls-cert {cert} --tls-key {key} --tls-client-ca missing"),
            "cannot read missing",
        ),
        (
            format!("--redis rediss://127.0.0.1:1 --redis-tls-ca {key}"),
            "a.key holds no certificate",
        ),
        (format!("--redis 127.0.0.1:1 --redis-tls-ca {cert}"), "does not ask for TLS"),
    ] {
        let mut serve = command();
        serve.args(["serve", "--policy", "config"]).args(flags.split(' '));
        let said = serve.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap().stderr;
        let said = String::from_utf8(said).unwrap();
        assert!(said.contains(cause), "{flags}: {said}");
    }
}

#[tokio::test]
async fn redis_is_reached_by_mutual_tls_as_a_user_with_few_rights() {
    let (authority, port) = (Authority::new(), free_port());
    let ([cert, key], [own_cert, own_key]) =
        (authority.issue("redis.test"), authority.issue("weir"));
    let settings = format!(
        "--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {} \
         --user weir on >pass:word ~team:weir:* +eval +evalsha +get +mget +set +del +time +ping +info +exists",
        authority.ca()
    );
    let redis =
        RedisServer::start_on(free_port(), &settings.split_whitespace().collect::<Vec<_>>()).await;
    let start = async |ca: String, more: &str| {
        let flags = format!(
            "--redis rediss://127.0.0.1:{port} --redis-auth weir:pass:word --redis-prefix team: --redis-tls-ca {ca} \
             --redis-tls-cert {own_cert} --redis-tls-key {own_key} --redis-timeout 20s {more}"
        );
        Weir::start(POLICY, &flags.split_whitespace().collect::<Vec<_>>()).await
    };
    let weir = start(authority.ca(), "--redis-tls-any-host").await;
    assert_eq!((weir.passes("tenant=a", 5).await, redis.keys().len()), (3, 1));

    let stranger = Authority::new();
    for (ca, more, cause) in [
        (authority.ca(), "", "not valid for name"),
        (stranger.ca(), "--redis-tls-any-host", "invalid peer certificate"),
    ] {
        let weir = start(ca, more).await;
        assert!(!weir.is_healthy().await && weir.process.log().contains(cause));
    }
}

#[tokio::test]
async fn old_connections_are_replaced_without_a_failed_call() {
    let weir = Weir::start(
        "limits: { slow: { pace: 20/s, queue: 50 } }",
        &["--max-connection-age", "200ms"],
    )
    .await;
    let socket = tokio::net::TcpStream::connect(&weir.grpc).await.unwrap();
    let (_sender, idle) = h2::client::handshake(socket).await.unwrap();
    assert_eq!(weir.passes_at_once("tenant=a", 20, 20).await, 20);
    tokio::time::timeout(crate::support::PATIENCE, idle).await.unwrap().unwrap();
}
