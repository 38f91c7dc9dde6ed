//! Callers that lack a token, send too much or leave early, and their traces.

use std::{fs, sync::Arc, time::Duration};

use axum::{Router, body::Bytes, routing::post};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use tonic::{Code, Request};
use weir::proto::envoy::{Entry, RateLimitServiceClient};
use weir_client::{Call, Client, Error, OnFailure};

use crate::support::{
    calls::{Service, request},
    eventually, free_port,
    redis::RedisServer,
    try_http,
    weir::{Weir, command},
};

const POLICY: &str = "limits: { hour: 3/hour }";

#[tokio::test]
async fn with_a_token_only_its_holders_get_decisions() {
    let folder = tempfile::tempdir().unwrap();
    let redis = RedisServer::start_on(free_port(), &["--requirepass", "r3dis"]).await;
    for (name, text) in [
        ("weir.yaml", &*format!("domain: api\n{POLICY}")),
        ("tokens", "\u{feff}old-t0ken\r\n\r\nnew-t0ken\r\n"),
        ("login", "r3dis\r\n"),
        ("blank", "\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let flags = format!(
        "--caller-token-file tokens --redis-auth-file login --log-level debug --redis {}",
        redis.url()
    );
    let weir = Weir::start_in(folder, &flags.split(' ').collect::<Vec<_>>()).await;

    assert_eq!(weir.send(request("tenant=a")).await.unwrap_err().code(), Code::Unauthenticated);
    let client = Client::new(&weir.grpc, "api").unwrap().on_failure(OnFailure::Open);
    assert!(matches!(client.check(&Call::new()).await, Err(Error::Invalid(_))));
    assert!(client.token("old-t0ken").unwrap().check(&Call::new()).await.is_ok());
    assert_eq!(weir.run(&format!("check --grpc {} --token new-t0ken", weir.grpc)).0, 0);
    for (route, token, status) in [
        ("auth/caddy/api", "wrong-t0ken", 401),
        ("v1/check", "", 401),
        ("auth/caddy/api", "new-t0ken", 200),
    ] {
        let url = format!("http://{}/{route}", weir.http);
        let answer = try_http("POST", &url, &[("weir-token", token.as_bytes())], b"").await;
        assert_eq!(answer.unwrap().status, status, "{route}");
    }
    assert!(weir.is_healthy().await);
    assert_eq!(weir.metric("weir_unauthenticated_total").await, Some(4.0));
    let shown = weir.process.log() + &weir.metrics().await;
    assert!(!shown.contains("t0ken") && !shown.contains("r3dis"));

    let mut blank = command();
    blank.args(["serve", "--caller-token-file", "blank"]).current_dir(&weir.process.folder);
    assert!(String::from_utf8(blank.output().unwrap().stderr).unwrap().contains("token is empty"));
}

#[tokio::test]
async fn a_huge_or_garbled_value_is_still_counted() {
    let weir = Weir::start(
        "endpoints: { a: '/{user}' }\nlimits: { hour: { rate: 2/hour, per: user } }",
        &[],
    )
    .await;
    for name in ["tenant", "api_key", "user", "path", "method", "remote_address"] {
        let mut call = request("endpoint=a");
        let value = b"/\xff\0%".repeat(250_000).into();
        call.descriptors[0].entries.push(Entry { value, ..Entry::new(name, "") });
        weir.send(call.clone()).await.unwrap();
        weir.send(call.clone()).await.unwrap();
        assert!(!weir.send(call).await.unwrap().allowed(), "{name}");
    }
    assert!(weir.metrics().await.len() < 50_000);

    let body = br#"{"domain":"api","attributes":{"tenant":"\udcff \\udcff \ud83d\ude00"}}"#;
    let answer = try_http("POST", &format!("http://{}/v1/check", weir.http), &[], body).await;
    assert_eq!(answer.unwrap().json()["client"], r"\udcff \udcff 😀");
}

#[tokio::test]
async fn a_storm_of_cancelled_calls_leaves_the_connection_open() {
    let weir = Weir::start(POLICY, &[]).await;
    let socket = tokio::net::TcpStream::connect(&weir.grpc).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
    let connection = tokio::spawn(connection);
    let url = format!("http://{}/weir.v1.Limiter/Check", weir.grpc);
    let head = || hyper::Request::post(&url).header("content-type", "application/grpc").body(());
    let empty = || Bytes::from_static(&[0; 5]);
    for _ in 0..8 {
        // They pile up unread, as behind a stall.
        weir.process.signal(Signal::STOP);
        let mut calls = Vec::new();
        for _ in 0..90 {
            sender = sender.ready().await.unwrap();
            let (answer, mut stream) = sender.send_request(head().unwrap(), false).unwrap();
            stream.send_data(empty(), true).unwrap();
            calls.push((answer, stream));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        calls.iter_mut().for_each(|(_, stream)| stream.send_reset(h2::Reason::CANCEL));
        tokio::time::sleep(Duration::from_millis(20)).await;
        weir.process.signal(Signal::CONT);
        sender = sender.ready().await.unwrap();
        let (answer, mut stream) = sender.send_request(head().unwrap(), false).unwrap();
        stream.send_data(empty(), true).unwrap();
        assert_eq!(answer.await.unwrap().status(), 200);
    }
    // One whose deadline has passed is not decided.
    let mut late = head().unwrap();
    late.headers_mut().insert("grpc-timeout", "1n".parse().unwrap());
    let (answer, mut stream) = sender.send_request(late, false).unwrap();
    stream.send_data(empty(), true).unwrap();
    assert_eq!(answer.await.unwrap().headers()["grpc-status"], "14");

    // Nor does one whose body never comes keep its place.
    let (stalled, _body) = sender.send_request(head().unwrap(), false).unwrap();
    assert_ne!(stalled.await.unwrap().headers()["grpc-status"], "0");
    assert!(!connection.is_finished());
}

#[tokio::test]
async fn overload_is_shed_and_passes() {
    let redis = RedisServer::start().await;
    let flags = [
        "--redis",
        &redis.url(),
        "--redis-timeout",
        "60s",
        "--workers",
        "1",
        "--max-in-flight",
        "100",
    ];
    let weir = Weir::start(POLICY, &flags).await;
    redis.process.signal(Signal::STOP);
    let clients =
        [(); 2].map(|()| Client::new(&weir.grpc, "api").unwrap().timeout(Duration::from_secs(90)));
    let calls = clients.iter().cycle().take(300).cloned();
    let calls: Vec<_> =
        calls.map(|it| tokio::spawn(async move { it.check(&Call::new()).await })).collect();
    eventually("calls are shed", async || weir.metric("weir_shed_total").await >= Some(200.0))
        .await;
    redis.process.signal(Signal::CONT);
    let answers = join_all(calls).await.into_iter().map(Result::unwrap).collect::<Vec<_>>();
    assert_eq!(answers.iter().filter(|it| it.is_ok()).count(), 3);
    assert_eq!(answers.iter().filter(|it| matches!(it, Err(Error::Unavailable(_)))).count(), 200);
    assert_eq!(weir.passes("tenant=a", 5).await, 3);
}

#[tokio::test]
async fn during_the_drain_delay_it_is_unhealthy_and_still_decides() {
    let weir = Weir::start(POLICY, &["--drain-delay", "1h"]).await;
    weir.process.signal(Signal::TERM);
    eventually("it is unhealthy", async || !weir.is_healthy().await).await;
    assert_eq!(weir.passes("tenant=a", 5).await, 3);
}

#[tokio::test]
async fn a_span_continues_the_callers_trace() {
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let spans = Arc::clone(&received);
    let collector =
        Router::new().route("/v1/traces", post(async move |it: Bytes| spans.lock().extend(it)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, collector).into_future());

    let mut weir = Weir::start("limits: { never: 0/s }", &["--otlp", &url]).await;
    let [sampled, unsampled, parent] = ["a1".repeat(16), "b2".repeat(16), "c3".repeat(8)];
    for (trace, flags) in [(&sampled, "01"), (&unsampled, "00")] {
        let mut call = Request::new(request("api_key=s3cret"));
        call.metadata_mut()
            .insert("traceparent", format!("00-{trace}-{parent}-{flags}").parse().unwrap());
        RateLimitServiceClient::new(weir.channel.clone()).should_rate_limit(call).await.unwrap();
    }
    weir.process.signal(Signal::TERM);
    weir.process.exit_status().await;

    let received = hex::encode(&*received.lock());
    let texts = ["ShouldRateLimit", "weir.limit", "never", "limited"].map(hex::encode);
    assert!([sampled, parent].iter().chain(&texts).all(|it| received.contains(it)), "{received}");
    assert!(!received.contains(&unsampled) && !received.contains(&hex::encode("s3cret")));
}

#[tokio::test]
async fn a_report_over_http_counts_though_its_caller_has_left_and_a_request_does_not() {
    let redis = RedisServer::start().await;
    let policy = "limits: { tokens: { rate: 1000/hour, meter: tokens } }";
    let weir = Weir::start(policy, &["--redis", &redis.url(), "--redis-timeout", "20s"]).await;
    let in_json = |call| serde_json::to_string(&request(call)).unwrap();
    let in_v1 = |tokens| {
        format!(
            r#"{{"domain":"api","attributes":{{"tenant":"a"}},"meters":{{"tokens":{tokens}}}}}"#
        )
    };

    // While Weir is stopped, each call and the end of its connection wait in the socket together.
    weir.process.signal(Signal::STOP);
    for (path, body) in [
        ("/json", in_json("tenant=a meter=tokens #hits=1")),
        ("/v1/check", in_v1(2)),
        ("/json", in_json("tenant=a spent=tokens #hits=100")),
        ("/v1/settle", in_v1(200)),
    ] {
        let mut socket = std::net::TcpStream::connect(&weir.http).unwrap();
        let head = format!("POST {path} HTTP/1.1\r\nHost: weir\r\nContent-Length: {}", body.len());
        std::io::Write::write_all(&mut socket, format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    }
    weir.process.signal(Signal::CONT);
    eventually("only the reports are charged", async || {
        weir.call("tenant=a meter=tokens #hits=2000").await.status().limit_remaining == 700
    })
    .await;
}
