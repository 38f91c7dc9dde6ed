//! The running service's ports, metrics, log and shutdown.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use weir::proto::envoy::{Entry, RateLimitRequest, SERVICE_NAME};

use crate::support::{
    HttpAnswer,
    calls::{Service, request},
    eventually, proxy,
    redis::RedisServer,
    try_http,
    weir::Weir,
};

async fn post(weir: &Weir, body: &str) -> HttpAnswer {
    try_http("POST", &format!("http://{}/json", weir.http), &[], body.as_bytes()).await.unwrap()
}

#[tokio::test]
async fn json_is_should_rate_limit_in_proto3_json() {
    let weir = Weir::start("limits: { hour: 5/hour }", &[]).await;
    let entries = r#""entries": [{"key": "tenant", "value": "a"}]"#;

    let allowed = post(
        &weir,
        &format!(r#"{{"domain": "api", "descriptors": [{{{entries}}}], "hits_addend": 2}}"#),
    )
    .await;
    assert_eq!((allowed.status, allowed.number("x-ratelimit-remaining")), (200, Some(3)));
    assert_eq!(allowed.json()["overallCode"], "OK");
    let limit = json!({ "requestsPerUnit": 5, "unit": "HOUR", "name": "hour" });
    let status = json!({ "code": "OK", "currentLimit": limit, "limitRemaining": 3, "durationUntilReset": "3600s" });
    assert_eq!(allowed.json()["statuses"], json!([status]));

    let body = format!(
        "\u{feff}{{\"domain\": \"api\",\r\n\"descriptors\": [{{{entries}, \"hitsAddend\": \"4\"}}]}}"
    );
    let refused = post(&weir, &body).await;
    assert_eq!((refused.status, &refused.json()["overallCode"]), (429, &json!("OVER_LIMIT")));
    assert!(refused.number("retry-after").unwrap() > 3000);
    assert_eq!(
        refused.headers.get_all("content-type").iter().collect::<Vec<_>>(),
        ["application/json"]
    );
    let with_nulls =
        format!(r#"{{"domain": "api", "descriptors": [{{{entries}}}], "hitsAddend": null}}"#);
    assert_eq!(post(&weir, &with_nulls).await.number("x-ratelimit-remaining"), Some(2));

    for (body, cause) in [
        ("", "not a valid request"),
        (r#"{"domian": "api"}"#, "unknown field `domian`"),
        (r#"{"domain": "api", "hitsAddend": -1}"#, "hitsAddend: not a whole number"),
        (r#"{"domain": "api"}"#, "descriptor list must not be empty"),
    ] {
        let answer = post(&weir, body).await;
        assert!(answer.status == 400 && answer.body.contains(cause), "{}", answer.body);
    }
    assert_eq!(weir.metric("weir_invalid_calls_total").await, Some(4.0));

    let wrong_port =
        try_http("POST", &format!("http://{}/json", weir.grpc), &[], b"{}").await.unwrap();
    assert!(wrong_port.status == 415 && wrong_port.body.contains("--http"), "{}", wrong_port.body);
}

#[tokio::test]
async fn health_and_reflection_describe_the_service() {
    let weir = Weir::start("", &[]).await;
    assert!(weir.is_healthy().await);
    for service in ["", SERVICE_NAME] {
        let answer = HealthClient::new(weir.channel.clone())
            .check(HealthCheckRequest { service: service.into() })
            .await;
        assert_eq!(answer.unwrap().into_inner().status(), ServingStatus::Serving);
    }

    macro_rules! describe {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest,
                server_reflection_response::MessageResponse,
            };
            let questions = [
                MessageRequest::FileContainingSymbol(SERVICE_NAME.into()),
                MessageRequest::FileByFilename("google/protobuf/wrappers.proto".into()),
                MessageRequest::FileByFilename(
                    "envoy/extensions/common/ratelimit/v3/ratelimit.proto".into(),
                ),
            ];
            let questions = questions.map(|asked| ServerReflectionRequest {
                host: String::new(),
                message_request: Some(asked),
            });
            let answers = ServerReflectionClient::new(weir.channel.clone())
                .server_reflection_info(stream::iter(questions))
                .await;
            let files = answers
                .unwrap()
                .into_inner()
                .map(|answer| answer.unwrap().message_response.unwrap());
            files
                .map(|file| matches!(file, MessageResponse::FileDescriptorResponse(_)))
                .collect::<Vec<_>>()
                .await
        }};
    }
    assert_eq!(describe!(v1), [true; 3]);
    assert_eq!(describe!(v1alpha), [true; 3]);
}

#[tokio::test]
async fn metrics_show_who_was_refused_and_which_rules_are_dead() {
    let weir = Weir::start(
        "endpoints: { login: /login, all: /**, health: [] }\nallow: { endpoints: health }\ndeny: { tenants: spam }\n\
         default_tier: free\ntiers: { free: { hour: 2/hour } }\n\
         limits: { dead: { rate: 1/s, match: { never: sent } }, each-user: { rate: 9/hour, per: user } }",
        &[],
    )
    .await;
    weir.passes("tenant=acme path=/login", 5).await;
    weir.passes("remote_address=192.0.2.1 user=u", 3).await;
    weir.passes("tenant=acme endpoint=health", 4).await;
    weir.call("tenant=spam").await;
    for _ in 0..2 {
        assert!(
            weir.send(RateLimitRequest { domain: "shpo".into(), ..request("") })
                .await
                .unwrap()
                .allowed()
        );
    }

    for (series, expected) in [
        (r#"weir_decisions_total{domain="api",tier="free",endpoint="login",result="allowed"}"#, 2),
        (r#"weir_decisions_total{domain="api",tier="free",endpoint="login",result="limited"}"#, 3),
        (r#"weir_decisions_total{domain="api",tier="free",endpoint="health",result="allowed"}"#, 4),
        (r#"weir_limited_total{domain="api",client="acme",endpoint="login",limit="hour"}"#, 3),
        (r#"weir_limited_total{domain="api",client="192.0.2.1",endpoint="none",limit="hour"}"#, 1),
        (r#"weir_limited_total{domain="api",client="spam",endpoint="none",limit="deny"}"#, 1),
        (r#"weir_limit_applied_total{domain="api",limit="hour"}"#, 8),
        (r#"weir_limit_applied_total{domain="api",limit="dead"}"#, 0),
        (r#"weir_per_missing_total{domain="api",limit="each-user"}"#, 5),
        (r#"weir_degraded_total{domain="api"}"#, 0),
        (r#"weir_store_errors_total{kind="timeout"}"#, 0),
        (r#"weir_decision_seconds_bucket{le="+Inf"}"#, 13),
        ("weir_store_seconds_count", 8),
        ("weir_unknown_domain_total", 2),
        ("weir_store_up", 1),
        ("weir_policy_load_ok", 1),
    ] {
        assert_eq!(weir.metric(series).await, Some(expected.into()), "{series}");
    }
    assert_eq!(weir.events().iter().filter(|event| event["name"] == "shpo").count(), 1);
}

#[tokio::test]
async fn odd_names_stay_text_and_keys_show_nowhere() {
    let redis = RedisServer::start().await;
    let policy = "unknown_keys: default_tier\nlimits: { hour: { rate: 1/hour, per: api_key } }\ntenants: { a: { keys: hush-1 } }";
    let weir = Weir::start(policy, &["--redis", &redis.url(), "--log-level", "debug"]).await;
    let tenants = ["a\\b", "a\\\\b", "a\\\"} 9\nx", "other", "192.0.2.1"]
        .map(|name| Entry::new("tenant", name));
    for entry in
        tenants.into_iter().chain(["hush-1", "Bearer hush-2"].map(|key| Entry::new("api_key", key)))
    {
        let mut call = request("");
        call.descriptors[0].entries.push(entry);
        assert!(weir.send(call.clone()).await.unwrap().allowed());
        assert!(!weir.send(call).await.unwrap().allowed());
    }

    let page = weir.metrics().await;
    let clients = page.lines().filter_map(|line| {
        line.strip_prefix(r#"weir_limited_total{domain="api",client=""#)?
            .strip_suffix(r#"",endpoint="none",limit="hour"} 1"#)
    });
    let expected = [
        "a",
        r#"a\\\"} 9\nx"#,
        r"a\\\\b",
        r"a\\b",
        "key:61f7c215f736151a780951b5",
        "tenant:192.0.2.1",
        "tenant:other",
    ];
    assert_eq!(clients.collect::<Vec<_>>(), expected);
    assert_eq!(weir.events().iter().filter(|event| event["message"] == "refused").count(), 7);
    for text in [page, weir.process.log(), redis.keys().concat()] {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[tokio::test]
async fn refused_clients_past_the_bound_are_summed_as_other() {
    let weir = Weir::start("limits: { closed: 0/s }", &["--max-limited-series", "50"]).await;
    let calls =
        stream::iter(0..2_000).map(async |client| weir.call(&format!("tenant={client}")).await);
    assert_eq!(calls.buffer_unordered(64).count().await, 2_000);
    weir.metrics().await;
    weir.passes("tenant=heavy", 30).await;

    let page = weir.metrics().await;
    let series = page.lines().filter(|line| line.starts_with("weir_limited_total{"));
    let counts: Vec<u64> =
        series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(counts.len() <= 50);
    assert_eq!(counts.iter().sum::<u64>(), 2_030);
    assert!(page.contains(r#"client="heavy",endpoint="none",limit="closed"} 30"#));
}

#[tokio::test]
async fn sigterm_lets_calls_in_flight_finish() {
    let redis = RedisServer::start().await;
    let (url, faults) = proxy::start(redis.port).await;
    let mut weir =
        Weir::start("limits: { hour: 5/hour }", &["--redis", &url, "--redis-timeout", "30s"]).await;
    faults.scripts_answered.store(0, SeqCst);
    faults.hold_replies.store(true, SeqCst);

    let (answer, ()) = tokio::join!(weir.call("tenant=a"), async {
        eventually("the call is in Redis", async || faults.scripts_answered.load(SeqCst) == 1)
            .await;
        weir.process.signal(Signal::TERM);
        eventually("the port is closed", async || {
            std::net::TcpStream::connect(&weir.grpc).is_err()
        })
        .await;
        faults.hold_replies.store(false, SeqCst);
    });
    assert_eq!(answer.remaining(), 4);
    assert!(weir.process.exit_status().await.success());
    assert_eq!(weir.events().last().unwrap()["message"], "stopped");
}

#[tokio::test]
async fn the_drain_has_a_deadline() {
    let mut weir = Weir::start("", &["--drain-timeout", "300ms"]).await;
    let watch = HealthClient::new(weir.channel.clone()).watch(HealthCheckRequest::default()).await;
    let mut statuses = watch.unwrap().into_inner().map(|answer| answer.unwrap().status());
    assert_eq!(statuses.next().await, Some(ServingStatus::Serving));
    weir.process.signal(Signal::TERM);
    assert_eq!(statuses.next().await, Some(ServingStatus::NotServing));
    assert!(weir.process.exit_status().await.success());
    assert_eq!(weir.events().last().unwrap()["message"], "stopped with connections still open");
}

#[tokio::test]
async fn metrics_show_what_shadows_would_refuse_and_what_calls_lack() {
    let weir = Weir::start(
        "limits: { trial: { rate: 1/hour, shadow: true }, jobs: { concurrent: 1 } }",
        &[],
    )
    .await;
    assert_eq!(weir.passes("tenant=a", 3).await, 3);
    weir.call("tenant=a spent=tokns").await;
    for (series, expected) in [
        (r#"weir_decisions_total{domain="api",tier="none",endpoint="none",result="allowed"}"#, 1),
        (r#"weir_decisions_total{domain="api",tier="none",endpoint="none",result="shadow"}"#, 2),
        (r#"weir_shadow_total{domain="api",client="a",endpoint="none",limit="trial"}"#, 2),
        (r#"weir_lease_missing_total{domain="api",limit="jobs"}"#, 3),
        ("weir_unknown_meter_total", 1),
    ] {
        assert_eq!(weir.metric(series).await, Some(expected.into()), "{series}");
    }
    assert!(!weir.metrics().await.contains("weir_limited_total{"));
}
