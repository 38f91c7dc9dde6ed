//! Who a call is counted for, which limits it meets, and what the answer says.

mod front_ends;

use base64::{Engine, prelude::BASE64_STANDARD};
use tonic::Code;
use weir::{
    api::Frontend,
    proto::envoy::{Entry, RateLimitRequest, rate_limit_response::rate_limit::Unit},
};

use crate::support::{
    calls::{Service, request},
    in_process::Stores,
};

const TENANTS: &str = r#"
default_tier: free
tiers:
  anonymous: { hour: 1/hour }
  free: { hour: 2/hour }
  pro: { hour: 20/hour }
  enterprise: unlimited
tenants:
  acme:
    tier: pro
    keys:
      - k-acme
      - key: "sha256:2BB80D537B1DA3E38BD30361AA855686BDE0EACD7162FEF6A25FE97BF527A25B" # secret
        attributes: { project: a }
  globex: { tier: free, keys: k-globex }
"#;

fn weir(policy: &str) -> Frontend {
    Stores::embedded().replica(policy)
}

/// The size of the limit that binds the call, which charges nothing.
async fn size(weir: &Frontend, call: &str) -> Option<u64> {
    weir.call(&format!("{call} #hits=0"))
        .await
        .header("X-RateLimit-Limit")
        .map(|size| size.parse().unwrap())
}

#[tokio::test]
async fn the_tier_follows_from_who_calls() {
    let weir = weir(TENANTS);
    for (call, expected) in [
        ("tenant=acme", Some(20)),
        ("tenant=acme tier=enterprise", Some(20)),
        ("tenant=new", Some(2)),
        ("tenant=new tier=Pro", Some(20)),
        ("tenant=new tier=gold", Some(2)),
        ("tenant=new tier=enterprise", None),
        ("api_key=k-acme", Some(20)),
        ("api_key=secret", Some(20)),
        ("tenant=globex api_key=k-acme", Some(2)),
        ("tenant= api_key=k-acme", Some(20)),
        ("api_key=made-up tier=pro", Some(1)),
        ("remote_address=192.0.2.1", Some(1)),
        ("", Some(1)),
    ] {
        assert_eq!(size(&weir, call).await, expected, "{call}");
    }
}

#[tokio::test]
async fn a_key_is_the_same_however_it_is_presented() {
    let weir = weir(TENANTS);
    let basic = ["k-acme:", "k-acme:x", "api:k-acme", "k-acme"]
        .map(|pair| format!("Basic␣{}", BASE64_STANDARD.encode(pair)));
    let forms = ["k-acme", "Bearer␣k-acme", "bearer␣␣k-acme␣", "Token␣k-acme"].map(String::from);
    for (earlier, form) in forms.iter().chain(&basic).enumerate() {
        let answer = weir.call(&format!("api_key={form} | api_key=k-acme")).await;
        assert_eq!(answer.remaining(), 19 - earlier as u64, "{form}");
    }
}

#[tokio::test]
async fn inventing_keys_gains_nothing_unless_the_policy_says_so() {
    let strict = weir("limits: { each-key: { rate: 1/hour, per: [api_key] } }");
    assert!(strict.call("api_key=one remote_address=192.0.2.1").await.allowed());
    assert!(!strict.call("api_key=two remote_address=192.0.2.1").await.allowed());

    let open = weir(&format!("unknown_keys: default_tier{TENANTS}"));
    assert_eq!(open.passes("api_key=one", 5).await, 2);
    assert_eq!(open.passes("api_key=Bearer␣one", 5).await, 0);
    assert_eq!(open.passes("api_key=two", 5).await, 2);
    let with_any_password = format!("api_key=Basic␣{}", BASE64_STANDARD.encode("two:x"));
    assert_eq!(open.passes(&with_any_password, 5).await, 0);
}

#[tokio::test]
async fn an_anonymous_client_is_an_address_or_a_64() {
    let weir = weir(TENANTS);
    for same in [
        &["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.1:4711"][..],
        &["192.0.2.2"],
        &["2001:db8:0:1::1", "2001:DB8:0:1:ffff::2", "[2001:db8:0:1::3]:443"],
        &["2001:db8:0:2::1"],
        &["", "not-an-address"],
    ] {
        for (place, address) in same.iter().enumerate() {
            assert_eq!(
                weir.call(&format!("remote_address={address}")).await.allowed(),
                place == 0,
                "{address}"
            );
        }
    }
    assert!(weir.call("tenant=192.0.2.1").await.allowed());
}

#[tokio::test]
async fn two_identities_are_refused_and_charged_nothing() {
    let weir = weir(TENANTS);
    for call in [
        "tenant=acme | tenant=globex",
        "api_key=k-acme api_key=k-globex",
        "tenant=acme tenant=acme tenant=b",
    ] {
        let refusal = weir.call(call).await;
        assert_eq!((refusal.allowed(), refusal.retry_after()), (false, None), "{call}");
        assert_eq!(refusal.problem()["limit"], "conflicting-identity");
    }
    assert_eq!(weir.call("tenant=acme | tenant=acme").await.remaining(), 19);
}

#[tokio::test]
async fn an_enforced_limit_holds_in_a_shadow_policy_whatever_the_call_names() {
    for call in [
        "api_key=made-up api_key=made-up-too",
        "api_key=k-acme api_key=k-globex",
        "tenant=one tenant=other",
    ] {
        let weir = weir(&format!(
            "shadow: true\nlimits: {{ login: {{ rate: 3/hour, shadow: false }} }}{TENANTS}"
        ));
        assert_eq!(weir.passes(call, 5).await, 3, "{call}");
        weir.call(&format!("{call} #refund=1")).await;
        assert_eq!(weir.passes(call, 5).await, 1, "{call}");
    }
}

#[tokio::test]
async fn denying_one_client_of_a_translator_leaves_the_others() {
    let weir = weir("deny: { addresses: ['64:ff9b::c000:215'] }");
    for (address, allowed) in
        [("64:ff9b::c000:215", false), ("192.0.2.21", false), ("64:ff9b::c633:6416", true)]
    {
        let answer = weir.call(&format!("remote_address={address}")).await;
        assert_eq!(answer.allowed(), allowed, "{address}");
    }
}

#[tokio::test]
async fn a_cost_of_nothing_is_only_for_a_path_that_is_surely_that_endpoint() {
    let weir =
        weir("endpoints: { open: /open/** }\nlimits: { a: { rate: 2/hour, cost: { open: 0 } } }");
    assert_eq!(weir.passes("path=/open/a", 5).await, 5);
    assert_eq!(weir.passes("path=/open/../search", 5).await, 2);
}

#[tokio::test]
async fn a_preflight_meets_only_a_limit_that_names_it() {
    let weir =
        weir("limits: { all: 0/hour, asks: { rate: 2/hour, match: { cors_preflight: '*' } } }");
    assert_eq!(weir.passes("method=OPTIONS cors_preflight=PUT", 5).await, 2);
}

#[tokio::test]
async fn only_a_refusal_repeats_a_pages_origin() {
    const ORIGIN: &str = "Access-Control-Allow-Origin";
    let weir = weir("limits: { hour: 1/hour }");
    assert_eq!(weir.call("cors_origin=https://a.example").await.header(ORIGIN), None);
    let refusal = weir.call("cors_origin=https://a.example").await;
    assert_eq!(refusal.header(ORIGIN), Some("https://a.example"));
    for origin in ["", "a␣b", "é", &"a".repeat(301)] {
        assert_eq!(weir.call(&format!("cors_origin={origin}")).await.header(ORIGIN), None);
    }
}

#[tokio::test]
async fn deny_wins_over_allow() {
    let weir = weir(
        "endpoints: { health: /healthz, gone: /old/** }\nlimits: { closed: 0/min }\n\
         allow: { addresses: [192.0.2.0/28], tenants: [monitoring], endpoints: [health] }\n\
         deny: { addresses: [192.0.2.7, '2001:db8::7'], tenants: spammer, endpoints: gone }",
    );
    for (call, refused_by) in [
        ("remote_address=192.0.2.15", None),
        ("tenant=monitoring", None),
        ("path=/healthz", None),
        ("remote_address=192.0.2.16", Some("closed")),
        ("remote_address=192.0.2.15 remote_address=198.51.100.1", Some("closed")),
        ("remote_address=::ffff:192.0.2.7 tenant=monitoring", Some("deny")),
        ("remote_address=2001:db8::8", Some("deny")),
        ("tenant=spammer path=/healthz", Some("deny")),
        ("tenant=monitoring path=/old/a", Some("deny")),
    ] {
        let answer = weir.call(call).await;
        let limit =
            (!answer.allowed()).then(|| answer.problem()["limit"].as_str().unwrap().to_owned());
        assert_eq!(limit.as_deref(), refused_by, "{call}");
    }
}

#[tokio::test]
async fn a_call_meets_the_limits_of_every_endpoint_that_it_matches() {
    let weir = weir(
        "endpoints: { login: post /v1/login, read: GET /**, write: [POST /**, PUT /**], rpc: [] }\n\
         limits:\n  login: { rate: 1/hour, endpoint: login }\n  read: { rate: 2/hour, endpoint: read }\n  \
         write: { rate: 3/hour, endpoint: [write, login] }\n  rpc: { rate: 4/hour, endpoint: rpc }",
    );
    for (call, expected) in [
        ("method=POST path=/v1/login", Some(1)),
        ("method=post path=//V1/x/../%6cogin/?a=b", Some(1)),
        ("method=POST path=/v1/login/more", Some(3)),
        ("method=HEAD path=/v1/login", Some(2)),
        ("method=DELETE path=/v1/login", None),
        ("path=/v1/login", None),
        ("endpoint=rpc", Some(4)),
        ("endpoint=unheard-of", None),
    ] {
        assert_eq!(size(&weir, call).await, expected, "{call}");
    }
    assert!(weir.call("method=POST path=/v1/login").await.allowed());
    assert_eq!(weir.passes("method=PUT path=/a", 5).await, 2);
}

#[tokio::test]
async fn match_and_except_choose_calls() {
    for (options, applies, spared) in [
        ("match: { plan: [a, b*], region: eu }", "plan=x plan=beta region=eu", "plan=a"),
        ("match: { plan: 'a?' }", "PLAN=a?", "plan=ab"),
        ("match: { plan: '*' }", "plan=x", "plan="),
        ("match: { version: 1.10 }", "version=1.10", "version=1.1"),
        ("match: { tier: [free, anonymous] }", "tenant=new tier=gold", "tenant=acme tier=free"),
        ("match: { tenant: ac* }", "api_key=k-acme", "api_key=k-globex"),
        ("match: { api_key: leaked }", "api_key=Bearer␣leaked", "api_key=other"),
        ("match: { method: get }", "method=HEAD", "method=POST"),
        ("match: { path: /Admin/* }", "path=//admin/./x?y", "path=/x/admin/y"),
        ("match: { path: /admin/* }", "path=/admin/../x", "path=/x/../y"),
        ("except: { path: /open/* }", "path=/x/../open/a", "path=//Open/a;b"),
        ("except: { endpoint: report }", "path=/x/../reports/1", "path=/reports/a%62"),
        (
            "match: { api_key: 'sha256:2BB80D537B1DA3E38BD30361AA855686BDE0EACD7162FEF6A25FE97BF527A25B' }",
            "api_key=secret",
            "api_key=k-acme",
        ),
        (
            "match: { remote_address: '64:ff9b::/96' }",
            "remote_address=64:ff9b::c000:215",
            "remote_address=192.0.2.21",
        ),
        (
            "match: { remote_address: 192.0.2.0/24 }",
            "remote_address=::ffff:192.0.2.9",
            "remote_address=192.0.3.1",
        ),
        ("match: { report: Q1 }", "path=/reports/q1", "path=/reports/q2"),
        ("match: { project: a }", "api_key=secret project=b", "api_key=k-acme project=b"),
        ("match: { project: a }", "api_key=secret tenant=acme", "api_key=secret tenant=globex"),
        ("except: { endpoint: report }", "path=/other", "path=/reports/1"),
        ("except: { report: q1 }", "path=/x/../reports/q1", "path=/reports/q1"),
        ("except: { plan: a, region: eu }", "plan=a region=us", "plan=a region=eu"),
    ] {
        let weir = weir(&format!(
            "endpoints: {{ all: /**, report: '/reports/{{report}}' }}\nlimits: {{ closed: {{ rate: 0/s, {options} }} }}{TENANTS}"
        ));
        assert_eq!(size(&weir, applies).await, Some(0), "{options} on {applies}");
        assert_ne!(size(&weir, spared).await, Some(0), "{options} on {spared}");
    }
}

#[tokio::test]
async fn per_sees_through_spellings() {
    for (per, first, same, different) in [
        ("path", "path=/a/b", "path=/A//b/?x", "path=/a/c"),
        ("path", "path=/a/b", "path=/x/..%2Fa%2fb", "path=/a/c"),
        (
            "remote_address",
            "remote_address=64:ff9b::c000:215",
            "remote_address=192.0.2.21",
            "remote_address=64:ff9b::c633:6416",
        ),
        ("report", "path=/reports/Q1", "path=/reports/%71%31", "path=/reports/q2"),
        (
            "remote_address",
            "remote_address=2001:db8::1",
            "remote_address=2001:db8::2",
            "remote_address=2001:db9::1",
        ),
        ("endpoint", "path=/reports/1", "path=/reports/2", "path=/other"),
        ("method", "method=GET", "method=get", "method=PUT"),
        ("a, b", "a=x b=yz", "b=yz a=x", "a=xy b=z"),
    ] {
        let weir = weir(&format!(
            "endpoints: {{ report: '/reports/{{report}}', all: /** }}\nlimits: {{ one: {{ rate: 1/hour, per: [{per}] }} }}"
        ));
        for (call, allowed) in [(first, true), (same, false), (different, true)] {
            assert_eq!(
                weir.call(&format!("tenant=t {call}")).await.allowed(),
                allowed,
                "per {per}: {call}"
            );
        }
    }
}

#[tokio::test]
async fn values_that_are_huge_or_not_utf8_are_still_counted_and_told_apart() {
    let weir = weir("limits: { hour: 1/hour }");
    for name in [&b"m\xfcller"[..], b"m\xf6ller", &[b'x'; 500_000]] {
        let mut call = request("");
        call.descriptors[0]
            .entries
            .push(Entry { key: "tenant".into(), value: name.to_vec().into() });
        assert!(weir.send(call.clone()).await.unwrap().allowed());
        assert!(!weir.send(call).await.unwrap().allowed());
    }
}

#[tokio::test]
async fn hits_come_from_the_descriptors_before_the_call() {
    let weir = weir("limits: { hour: 100/hour }");
    for (case, (call, hits_addend, charged)) in [
        ("| a=b", 0, 1),
        ("| a=b", 7, 7),
        ("#hits=3 | #hits=5 | a=b", 7, 5),
        ("#hits=0 | a=b", 7, 0),
        ("| meter=tokens #hits=50", 0, 1),
        ("meter=tokens #hits=50", 0, 0),
        ("| spent=tokens #hits=50", 0, 0),
        ("release=job-1", 0, 0),
    ]
    .into_iter()
    .enumerate()
    {
        let call = RateLimitRequest { hits_addend, ..request(&format!("tenant={case} {call}")) };
        assert!(weir.send(call).await.unwrap().allowed());
        assert_eq!(
            weir.call(&format!("tenant={case} #hits=0")).await.remaining(),
            100 - charged,
            "case {case}"
        );
    }
}

#[tokio::test]
async fn bad_calls_are_invalid_and_charge_nothing() {
    let weir = weir("limits: { hour: 9/hour, grid: { rate: 9/hour, per: [x, y] } }");
    let grid: String = (0..20).map(|n| format!("x={n} y={n} ")).collect();
    for (call, cause) in [
        (RateLimitRequest { domain: String::new(), ..request("a=b") }, "domain must not be empty"),
        (
            RateLimitRequest { descriptors: Vec::new(), ..request("") },
            "descriptor list must not be empty",
        ),
        (request(&"a=b |".repeat(256)), "at most 256 descriptors"),
        (request(&"a=b ".repeat(1025)), "1024 entries"),
        (request(&grid), "more than 256 counters"),
        (request("#hits=1 | #refund=1"), "make two calls"),
        (request("spent=tokens | meter=tokens #refund=1"), "make two calls"),
        (request(&format!("#refund={}", u64::MAX)), "was it negative?"),
        (request("spent=tokens #refund=1"), "cannot be negative"),
        (request(&format!("spent=tokens #hits={}", u64::MAX)), "was it negative?"),
    ] {
        let status = weir.send(call).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(cause), "{}", status.message());
    }
    assert_eq!(weir.call("").await.remaining(), 8);
}

#[tokio::test]
async fn the_answer_has_a_status_for_each_descriptor_and_explains_a_refusal() {
    let stores = Stores::embedded();
    stores.wait(400);
    let weir = stores.replica(
        "help: https://example.com/limits\n\
         limits: { day: { quota: 9/day }, minute: { rate: 1/min, message: 'Say \"please\".' } }",
    );
    let allowed = weir.call("tenant=a | | b=c").await;
    assert_eq!(allowed.0.statuses, vec![allowed.status().clone(); 3]);
    let limit = allowed.status().current_limit.as_ref().unwrap();
    assert_eq!((&*limit.name, limit.requests_per_unit, limit.unit()), ("minute", 1, Unit::Minute));
    let headers: Vec<_> = allowed
        .0
        .response_headers_to_add
        .iter()
        .map(|h| format!("{}: {}", h.key, h.value))
        .collect();
    assert_eq!(
        headers,
        ["X-RateLimit-Limit: 1", "X-RateLimit-Remaining: 0", "X-RateLimit-Reset: 1804680061"]
    );
    assert!(allowed.0.raw_body.is_empty());

    stores.wait(500);
    let refused = weir.call("tenant=a | b=c").await;
    assert!(refused.0.statuses.iter().all(|status| status.code == refused.0.overall_code));
    assert_eq!(refused.status().duration_until_reset.unwrap().seconds, 60);
    assert_eq!(
        (refused.retry_after(), refused.header("Content-Type")),
        (Some(60), Some("application/problem+json"))
    );
    assert_eq!(
        refused.problem(),
        serde_json::json!({
            "title": "Too Many Requests",
            "status": 429,
            "detail": "The limit 'minute' (1 in any minute) is used up. Try again in 1 min. Say \"please\".",
            "limit": "minute",
            "retry_after": 60,
            "help": "https://example.com/limits",
        })
    );
}

#[tokio::test]
async fn headers_can_be_left_to_envoy() {
    let weir = weir("headers: []\nlimits: { minute: 1/min }");
    assert!(weir.call("").await.0.response_headers_to_add.is_empty());
    let refused = weir.call("").await;
    assert_eq!((refused.header("X-RateLimit-Limit"), refused.retry_after()), (None, Some(60)));
}

#[tokio::test]
async fn an_override_keeps_what_it_does_not_restate() {
    let bucket = "{ rate: 120/min, burst: 300, endpoint: a, per: [user] }";
    for (beneath, over, expected) in [
        (bucket, "1200/min", "1200 per minute with bursts to 3000 for each user, on a"),
        (bucket, "20/s", "20 per second with bursts to 3000 for each user, on a"),
        (bucket, "{ rate: 1200/min }", "1200 per minute with bursts to 300 for each user, on a"),
        (bucket, "{ burst: 5, per: [] }", "120 per minute with bursts to 5, on a"),
        (bucket, "{ quota: 5/day }", "a quota of 5 per day for each user, on a"),
        (bucket, "Unlimited", "unlimited"),
        ("{ concurrent: 5, lease: 30s }", "9", "9 at once, on leases of 30 seconds"),
        ("{ pace: 5/s, queue: 7 }", "9/s", "9 per second, evenly spaced, with up to 7 waiting"),
        (
            "{ rate: 5/s, burst: 9 }",
            "{ pace: 90/min }",
            "90 per minute, evenly spaced, with up to 2 waiting",
        ),
        (
            "{ rate: 5/s, meter: Bytes, cooldown: 1min }",
            "9/s",
            "9 bytes in any second, with a cooldown of 1 minute",
        ),
        (
            "{ rate: 5/s, cost: { a: 2 }, cooldown: 1min }",
            "{ cooldown: 0 }",
            "5 in any second, where a counts 2",
        ),
        ("{ quota: 5/day }", "9/month", "a quota of 9 per month"),
        ("{ quota: 5/day }", "{ rate: 9/day }", "9 in any day"),
        ("5/10s", "{ match: { a: [b, c] } }", "5 in any 10 seconds, when a is b or c"),
    ] {
        let weir = weir(&format!(
            "endpoints: {{ a: /a }}\nlimits: {{ it: {beneath} }}\ntenants: {{ t: {{ limits: {{ It: {over} }} }} }}"
        ));
        let active = weir.active.load();
        let domain = active.policy.domains()[0].as_native().unwrap();
        assert_eq!(domain.tenants["t"].limits.rules()[0].to_string(), expected);
    }
}

#[tokio::test]
async fn layers_add_up_and_the_top_one_wins() {
    let weir = weir(
        "limits: { a: 5/hour, b: 50/hour }\ndefault_tier: free\n\
         tiers: { free: { c: 3/hour }, pro: { a: unlimited }, enterprise: unlimited }\n\
         tenants: { back-on: { tier: pro, limits: { a: 7/hour } }, off: { limits: { c: unlimited } } }",
    );
    for (call, expected) in [
        ("", 3),
        ("tenant=t tier=pro", 50),
        ("tenant=t tier=enterprise", 5),
        ("tenant=back-on", 7),
        ("tenant=off", 5),
    ] {
        assert_eq!(size(&weir, call).await, Some(expected), "{call}");
    }
}
