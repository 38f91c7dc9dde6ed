//! The Kong plugin, in real nginx over the stand-in in tests/kong.

use std::{fs, process::Command, sync::atomic::Ordering::SeqCst};

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::support::{
    certificates::Authority,
    eventually, free_port,
    gateway::{ADAPTING_POOLS, DEPLOY, Gateway, check_grpc_refusal},
    weir::Weir,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ACME: [(&str, &[u8]); 1] = [("apikey", b"example-acme")];

async fn start() -> (Gateway, Weir) {
    start_with_grpc_on(free_port()).await
}

async fn start_with_grpc_on(port: u16) -> (Gateway, Weir) {
    let weir = Weir::start("", &["--policy", &format!("{DEPLOY}/kong/policy.yaml")]).await;
    start_before(weir, port).await
}

async fn start_before(weir: Weir, grpc_port: u16) -> (Gateway, Weir) {
    let (authority, tls_address) = (Authority::new(), format!("127.0.0.1:{}", free_port()));
    let [cert, key] = authority.issue("weir.test").map(|file| fs::read_to_string(file).unwrap());
    let config = |name| {
        let text = fs::read_to_string(format!("{ROOT}/tests/kong/{name}")).unwrap();
        let text = text.replace(":9080", &format!(":{grpc_port}"));
        (name, text.replace("@ROOT@", ROOT).replace("127.0.0.1:8443", &tls_address))
    };
    let ca = fs::read_to_string(authority.ca()).unwrap();
    let files =
        [config("nginx.conf"), config("tls.conf"), ("weir.crt", cert + &ca), ("weir.key", key)];
    (
        Gateway::start(Command::new("nginx").args(["-p", ".", "-c", "nginx.conf"]), &files, &weir)
            .await,
        weir,
    )
}

#[tokio::test]
async fn consumers_get_their_tiers_and_strangers_gain_nothing_by_forging() {
    let (kong, _weir) = start().await;
    let refusal = kong.use_up("GET /", &[], 3, 1).await;
    assert!(refusal.number("retry-after").is_some() && refusal.json()["limit"] == "minute");
    assert_eq!(refusal.json()["request_id"].as_str().unwrap().len(), 32);
    for name in ["x-forwarded-for", "x-real-ip", "x-consumer-username", "tenant", "apikey"] {
        for value in ["acme", "203.0.113.9"] {
            assert_eq!(
                kong.request("GET /", &[(name, value.as_bytes())]).await.status,
                429,
                "{name}"
            );
        }
    }
    let long = |length| format!("GET /{}", "a".repeat(length));
    for line in ["GET /tagged-stranger/", "GET /healthz/../x", "WEIRD /%ff%22", &long(15_000)] {
        assert_eq!(kong.request(line, &[]).await.status, 429);
    }
    assert_eq!(kong.request(&long(20_000), &[]).await.status, 414);
    kong.use_up("GET /balanced/", &[("x-forwarded-for", b"192.0.2.1")], 3, 1).await;
    assert_eq!(
        kong.use_up("POST /V1//x/../%6cogin?a=1", &ACME, 2, 1).await.json()["limit"],
        "login"
    );

    for (path, key, limit, left) in [
        ("/own-headers/", "example-acme", 8, 5),
        ("/", "example-globex", 5, 4),
        ("/", "example-globex-2", 5, 3),
        ("/by-credential/", "example-globex", 5, 4),
        ("/by-credential/", "example-globex-2", 5, 4),
        ("/by-custom-id/", "", 8, 7),
        ("/nameless/", "", 5, 4),
        ("/ldap/", "", 5, 4),
    ] {
        let answer = kong.request(&format!("GET {path}"), &[("apikey", key.as_bytes())]).await;
        let numbers =
            ["x-ratelimit-limit", "x-ratelimit-remaining"].map(|name| answer.number(name));
        assert_eq!(numbers, [Some(limit), Some(left)], "{path} {key}");
    }
}

#[tokio::test]
async fn browsers_and_grpc_clients_can_read_a_refusal() {
    let grpc_port = free_port();
    let (kong, _weir) = start_with_grpc_on(grpc_port).await;
    kong.use_up("GET /", &[], 3, 1).await;
    kong.check_cors("/").await;
    check_grpc_refusal(grpc_port).await;
}

#[tokio::test]
async fn only_failures_count_and_a_place_is_held_until_the_response_ends() {
    let (kong, weir) = start().await;
    let until_unused =
        async |limit| eventually(limit, async || weir.used("acme", limit).await.0 == 0).await;
    let unlock = async |status: &str| {
        kong.request("POST /v1/unlock", &[ACME[0], ("x-answer-with", status.as_bytes())]).await
    };
    for _ in 0..3 {
        assert_eq!(unlock("200").await.status, 200);
        until_unused("guesses").await;
    }
    let guesses = join_all((0..5).map(|_| unlock("401"))).await;
    assert_eq!(guesses.iter().filter(|answer| answer.status == 401).count(), 2);

    let export = async || kong.request("POST /v1/exports", &ACME).await;
    kong.app.streaming.store(true, SeqCst);
    tokio::join!(export(), async {
        kong.app.until_it_has(3 + 2 + 1).await;
        assert_eq!(export().await.json()["limit"], "exports");
        kong.app.streaming.store(false, SeqCst);
    });
    until_unused("exports").await;
    assert_eq!(unlock("200").await.json()["limit"], "guesses");
}

#[tokio::test]
async fn pools_that_adapt_learn_each_status_and_duration() {
    let (kong, weir) = start_before(Weir::start(ADAPTING_POOLS, &[]).await, free_port()).await;
    kong.check_reports("GET /", &weir, "api").await;
}

#[tokio::test]
async fn a_flood_is_counted_exactly_over_few_connections() {
    let (kong, weir) = start().await;
    let mut statuses = Vec::new();
    for _ in 0..100 {
        let answers = join_all((0..10).map(|_| kong.request("GET /closed/", &ACME))).await;
        statuses.extend(answers.iter().map(|answer| answer.status));
    }
    assert_eq!(
        [200, 429].map(|status| statuses.iter().filter(|&&it| it == status).count()),
        [8, 992]
    );

    // Closed connections linger in this table too.
    let port: u16 = weir.http.rsplit(':').next().unwrap().parse().unwrap();
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    assert!((2..=50).contains(&sockets.matches(&format!("0100007F:{port:04X}")).count()));
}

#[tokio::test]
async fn without_a_decision_it_fails_open_or_closed() {
    let (kong, weir) = start().await;
    let expect = async |cases: &[(&str, u16)], logged: &str| {
        for (path, status) in cases {
            assert_eq!(kong.request(&format!("GET {path}"), &ACME).await.status, *status, "{path}");
        }
        eventually(logged, async || kong.process.log().contains(logged)).await;
    };
    expect(
        &[("/tls/", 200), ("/tls-unverified/", 200), ("/tls-wrong-name/", 503)],
        "host mismatch",
    )
    .await;
    expect(&[("/unknown-domain/?apikey=example-acme", 200)], "no policy has this domain").await;
    weir.process.signal(Signal::STOP);
    expect(&[("/hasty/", 200), ("/hasty-closed/", 503)], "failing closed: timeout").await;
    drop(weir);
    expect(&[("/", 200), ("/closed/", 503)], "failing closed: connection refused").await;
    expect(&[("/not-weir/", 503)], "status 200: hi").await;
    assert!(!kong.process.log().contains("example-acme"));
}
