//! What clients and operators are told of a limit.

use serde_json::json;
use wildmatch::WildMatch;

use crate::support::{calls::Service, in_process::Stores, weir::Weir};

#[tokio::test]
async fn a_limit_with_no_headers_is_hidden_from_clients() {
    let policy = "headers: [x-ratelimit, ietf]
limits: { minute: 10/min, secret: { rate: 2/hour, headers: [], message: Ask us. } }";
    let weir = Weir::start(policy, &[]).await;
    weir.call("tenant=a").await;
    let allowed = weir.call("tenant=a").await;
    assert_eq!((allowed.remaining(), allowed.limit()), (8, Some("minute")));
    assert_eq!(allowed.header("RateLimit-Policy"), Some(r#""minute";q=10;w=60"#));

    let refused = weir.call("tenant=a").await;
    let headers = refused.0.response_headers_to_add.iter().map(|header| &*header.key);
    assert_eq!(headers.collect::<Vec<_>>(), ["Retry-After", "Content-Type"]);
    assert_eq!(refused.limit(), None);
    let detail = WildMatch::new("A limit has refused this call. Try again in *, at *Z. Ask us.");
    assert!(detail.matches(refused.problem()["detail"].as_str().unwrap()), "{refused:?}");

    let usage = weir.v1("usage", "a", json!({}), "30s").await;
    assert_eq!(usage["limits"].as_array().unwrap().len(), 1);
    assert!(weir.tell("tenant show a").contains("2 in any hour, hidden from clients"));
}

#[tokio::test]
async fn a_limit_may_have_its_own_headers_and_draft_12_renames_two_parameters() {
    let weir = Stores::embedded().replica(
        "limits:
  minute: 2/min
  daily: { quota: 3/day, headers: ietf-12 }",
    );
    let allowed = weir.call("tenant=a").await;
    assert_eq!(allowed.remaining(), 1);
    assert_eq!(allowed.header("RateLimit"), Some(r#""daily";a=2;w=43200"#));
    assert_eq!(allowed.header("RateLimit-Policy"), Some(r#""daily";q=3;w=86400"#));
    let refused = weir.call("tenant=a #hits=2").await;
    assert_eq!((refused.remaining(), refused.header("RateLimit")), (1, None));
}

#[tokio::test]
async fn explain_and_validate_tell_how_a_call_is_counted() {
    let policy = r#"endpoints: { generate: "POST /v1/models/{model}:generate" }
limits:
  large: { rate: 1/min, endpoint: generate, match: { model: large-* }, count: { status: [5xx, 401] } }
  nearby: { rate: 9/min, per: [remote_address/24/56], cooldown: [1min, 1hour] }"#;
    let weir = Weir::start(policy, &[]).await;
    let call = "method=POST path=/v1/models/Large-2:generate remote_address=2001:db8:0:1ff::1";
    let said = weir.tell(&format!("explain {call}")) + &weir.tell("validate");
    for expected in [
        "counting only status 401 or 5xx, on generate, when model is large-*",
        "for each /24 network (/56 in IPv6), with a cooldown of 1 minute, then 1 hour",
        "`nearby` counts it in the network 2001:db8:0:100::/56.",
        "no `lease`, so `large` counts it whatever its status",
        "move it under `shared`",
    ] {
        assert!(said.contains(expected), "{expected}:\n{said}");
    }
    assert_eq!(weir.passes(call, 2).await, 1);
    assert_eq!(weir.passes(&call.replace("Large", "small"), 2).await, 2);
}
