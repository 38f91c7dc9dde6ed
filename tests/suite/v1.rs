//! The `weir.v1` API.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tonic::{Code, Status};
use weir::{
    api::{Frontend, v1},
    proto::v1::Decision,
};

use crate::support::{HttpAnswer, eventually, in_process::Stores, try_http, weir::Weir};

crate::on_each_store!(
    a_retry_is_charged_once,
    a_retry_is_never_free_of_the_limits,
    a_reservation_is_settled_once,
    a_lease_has_a_life_cycle,
    a_release_brings_the_status
);

/// A request for tenant `a` in domain `api`, with these fields too.
fn message<T: serde::de::DeserializeOwned>(fields: Value) -> T {
    let mut all = json!({ "domain": "api", "attributes": { "tenant": "a" } });
    all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(all).unwrap()
}

macro_rules! call {
    ($weir:ident.$method:ident($($fields:tt)*)) => {
        v1::$method(&$weir, message(json!({ $($fields)* })), None).await.unwrap()
    };
}

fn used(decision: &Decision) -> Vec<u64> {
    decision.limits.iter().map(|limit| limit.used).collect()
}

async fn a_retry_is_charged_once(stores: Stores) {
    let policy = "limits: { own: 9/hour }\nshared: { pool: 3/hour }";
    let (weir, other) = (stores.replica(policy), stores.replica(policy));
    let retries = [&weir, &other, &weir, &other]
        .map(async |weir| call!(weir.check("hits": 2, "idempotencyKey": "k")));
    assert!(join_all(retries).await.iter().all(|answer| answer.allowed && used(answer) == [2, 2]));

    // The same key on other work is other work. A refusal is not remembered.
    assert_eq!(used(&call!(weir.check("idempotencyKey": "k"))), [3, 3]);
    assert!(!call!(weir.check("idempotencyKey": "late")).allowed);
    assert!(call!(weir.check("hits": 2, "idempotencyKey": "k")).allowed);
    for _ in 0..2 {
        assert_eq!(used(&call!(weir.refund("hits": 1, "idempotencyKey": "r"))), [2, 2]);
    }
    assert_eq!(used(&call!(weir.check("idempotencyKey": "late"))), [3, 3]);

    stores.wait(600_000);
    assert!(!call!(weir.check("idempotencyKey": "late")).allowed);
}

async fn a_release_brings_the_status(stores: Stores) {
    let weir = stores.replica(
        "limits:
  guesses: { rate: 2/min, count: { status: 401 }, match: { tenant: a } }
  jobs: { concurrent: 1, match: { tenant: b } }
  minute: 99/min",
    );
    let expects = |answer: Decision| (answer.expects_release, answer.lease_ms);
    assert_eq!(expects(call!(weir.acquire("attributes": { "tenant": "b" }))), (true, 600_000));
    assert_eq!(expects(call!(weir.acquire("attributes": { "tenant": "c" }))), (false, 0));
    assert_eq!(expects(call!(weir.acquire("hits": 0))), (false, 0));

    for (status, kept) in [(200, 0), (500, 0), (401, 1), (0, 2)] {
        let key = format!("k{status}");
        let lease = call!(weir.acquire("idempotencyKey": key)).lease;
        assert_eq!(expects(call!(weir.acquire("idempotencyKey": key))), (true, 0));
        assert_eq!(expects(call!(weir.renew("lease": lease))), (false, 0));
        assert_eq!(used(&call!(weir.release("lease": lease, "status": status))), [kept]);
    }
    let refused = call!(weir.acquire());
    assert_eq!((&*refused.refused_by, refused.expects_release), ("guesses", false));
}

async fn a_retry_is_never_free_of_the_limits(stores: Stores) {
    let weir =
        stores.replica("limits: { own: { quota: 10/day, meter: tokens } }\nshared: { pool: 1/s }");
    call!(weir.check());
    assert_eq!(call!(weir.check("idempotencyKey": "k")).refused_by, "pool");
    call!(weir.settle("meters": { "tokens": 99 }));
    stores.wait(1_000);
    assert_eq!(call!(weir.check("idempotencyKey": "k")).refused_by, "own");

    // The first try leaves while it is held. Its retry has the turn, so the charge stays.
    let weir = stores.replica("limits: { slow: { pace: 1/2s }, daily: { quota: 2/day } }");
    call!(weir.check());
    let mut first_try = Box::pin(async { call!(weir.check("idempotencyKey": "held")) });
    tokio::select! {
        _ = &mut first_try => panic!("it was not held"),
        () = eventually("it is held", async || used(&call!(weir.check("dryRun": true))) == [2, 2]) => {}
    }
    stores.wait(1_990);
    assert!(call!(weir.check("idempotencyKey": "held")).allowed);
    futures_util::FutureExt::now_or_never(&mut first_try);
    drop(first_try);
    stores.wait(5_000);
    for _ in 0..3 {
        assert_eq!(call!(weir.check()).refused_by, "daily");
    }
}

async fn a_reservation_is_settled_once(stores: Stores) {
    let weir = stores.replica(
        "limits: { requests: 9/hour, tokens: { quota: 10_000_000_000/day, meter: tokens } }",
    );
    let first =
        call!(weir.reserve("meters": { "tokens": 6_000_000_000_u64 }, "idempotencyKey": "k"));
    let again =
        call!(weir.reserve("meters": { "tokens": 6_000_000_000_u64 }, "idempotencyKey": "k"));
    assert_eq!((&again.reservation, used(&again)), (&first.reservation, vec![1, 6_000_000_000]));
    let refused = call!(weir.reserve("meters": { "tokens": 6_000_000_000_u64 }));
    assert_eq!((&*refused.refused_by, &*refused.reservation), ("tokens", ""));

    for amount in [70, 70, 900] {
        assert_eq!(
            used(
                &call!(weir.settle("reservation": first.reservation, "meters": { "tokens": amount }))
            ),
            [70]
        );
    }
    assert_eq!(
        used(
            &call!(weir.settle("reservation": first.reservation, "meters": { "tokens": 70, "other": 1 }))
        ),
        [70]
    );
    assert_eq!(used(&call!(weir.settle("meters": { "Tokens": 5 }))), [75]);
}

async fn a_lease_has_a_life_cycle(stores: Stores) {
    let weir = stores.replica("limits: { jobs: { concurrent: 1, lease: 30s }, requests: 3/hour }");
    let first = call!(weir.acquire("idempotencyKey": "k"));
    assert_eq!((first.lease_ms, used(&first)), (30_000, vec![1, 1]));
    assert_eq!(call!(weir.acquire("idempotencyKey": "k")), first);
    let refused = call!(weir.acquire());
    assert_eq!((&*refused.refused_by, &*refused.lease), ("jobs", ""));

    stores.wait(29_000);
    assert_eq!(used(&call!(weir.renew("lease": first.lease))), [1]);
    stores.wait(29_000);
    assert!(!call!(weir.acquire()).allowed);
    assert_eq!(used(&call!(weir.release("lease": first.lease))), [0]);

    assert_eq!(call!(weir.acquire("lease": "mine")).lease, "mine");
    assert_eq!(used(&call!(weir.release("lease": first.lease))), [1]);
    assert!(!call!(weir.renew("lease": first.lease)).allowed);
    assert!(!call!(weir.acquire("idempotencyKey": "k")).allowed);
}

#[tokio::test]
async fn usage_shows_a_clients_limits_whatever_their_endpoints() {
    let weir: Frontend = Stores::embedded().replica(
        "endpoints: { export: /export }\ndefault_tier: free\ntiers: { free: , pro: }\nlimits:\n  \
         exports: { quota: 5/day, endpoint: export }\n  eu: { rate: 5/s, match: { region: eu } }\n  \
         pro-only: { rate: 5/s, match: { tier: pro } }\n  each-user: { rate: 5/s, per: user }\n  \
         jobs: { concurrent: 5 }\n  slow: { pace: 5/s }\nshared: { pool: 5/s }",
    );
    call!(weir.acquire("attributes": { "tenant": "a", "path": "/export", "user": "u" }));
    for (attributes, expected) in [
        (json!({ "tenant": "a" }), "exports=1 eu=0 jobs=1 slow=1"),
        (json!({ "tenant": "a", "user": "u" }), "exports=1 eu=0 each-user=1 jobs=1 slow=1"),
    ] {
        let usage = call!(weir.usage("attributes": attributes));
        assert_eq!((&*usage.client, &*usage.tier), ("a", "free"));
        assert_eq!(
            itertools::join(usage.limits.iter().map(|it| format!("{}={}", it.name, it.used)), " "),
            expected
        );
    }

    let many: String = (0..600).map(|n| format!("  l{n}: 5/s\n")).collect();
    let weir = Stores::embedded().replica(&format!("limits:\n{many}"));
    assert_eq!(call!(weir.usage()).limits.len(), 600);
    assert_eq!(
        Status::from(
            v1::check(&weir, message(json!({ "domain": "shpo" })), None).await.unwrap_err()
        )
        .code(),
        Code::NotFound
    );
}

async fn post(weir: &Weir, method: &str, fields: &str) -> HttpAnswer {
    let body = format!(r#"{{"attributes": {{"tenant": "a"}}, {fields}}}"#);
    try_http("POST", &format!("http://{}/v1/{method}", weir.http), &[], body.as_bytes())
        .await
        .unwrap()
}

#[tokio::test]
async fn json_has_every_limits_state_and_bad_calls_charge_nothing() {
    let weir =
        Weir::start("limits: { hour: 2/hour, tokens: { rate: 9/hour, meter: tokens } }", &[]).await;
    for (method, fields, status, cause) in [
        ("check", r#""domain": "shpo""#, 404, "no policy has this domain"),
        ("check", r#""domain": """#, 400, "must not be empty"),
        ("check", r#""domain": "api", "hits": -1"#, 400, "hits: not a whole number, or negative"),
        ("check", r#""domain": "api", "hits": 1.5"#, 400, "hits: not a whole number"),
        ("check", r#""domain": "api", "hits": "18446744073709551615""#, 400, "was it negative?"),
        ("check", r#""domain": "api", "meters": {"": 1}"#, 400, "name must not be empty"),
        ("check", r#""domain": "api", "dryrun": true"#, 400, "unknown field `dryrun`"),
        ("reserve", r#""domain": "api""#, 400, "needs an estimate"),
        ("settle", r#""domain": "api""#, 400, "nothing to settle"),
        ("settle", r#""domain": "api", "meters": {"tokens": 9007199254740993}"#, 400, "is above"),
        ("refund", r#""domain": "api""#, 400, "nothing to refund"),
        ("renew", r#""domain": "api""#, 400, "`lease` must not be empty"),
        ("release", r#""domain": "api""#, 400, "`lease` must not be empty"),
        ("chek", r#""domain": "api""#, 404, "check, reserve"),
    ] {
        let answer = post(&weir, method, fields).await;
        assert!(
            answer.status == status && answer.body.contains(cause),
            "{method} {fields}: {}",
            answer.body
        );
    }

    let dry_run = post(&weir, "check", r#""domain": "api", "hits": 2, "dry_run": true"#).await;
    assert_eq!((dry_run.status, dry_run.number("x-ratelimit-remaining")), (200, Some(2)));
    let allowed =
        post(&weir, "acquire", r#""domain": "api", "hits": 2, "meters": {"tokens": 4}"#).await;
    let tokens = json!({
        "name": "tokens", "kind": "SLIDING_WINDOW", "meter": "tokens", "description": "9 tokens in any hour",
        "size": "9", "used": "4", "remaining": "5", "resetAfterMs": "3600000",
        "exceeded": false, "shadow": false, "shared": false,
    });
    assert_eq!(allowed.json()["limits"][1], tokens);

    let refused = post(&weir, "check", r#""domain": "api""#).await;
    assert_eq!(
        (refused.status, &refused.json()["allowed"], &refused.json()["refusedBy"]),
        (429, &json!(false), &json!("hour"))
    );
    assert!(refused.number("retry-after") > Some(3000));
    assert_eq!(
        post(&weir, "usage", r#""domain": "api""#).await.json()["limits"][0]["remaining"],
        "0"
    );
    let series =
        r#"weir_decisions_total{domain="api",tier="none",endpoint="none",result="allowed"}"#;
    assert_eq!(weir.metric(series).await, Some(1.0));
}

#[tokio::test]
async fn usage_leaves_out_what_the_attributes_rule_out_and_states_each_condition() {
    let weir = Stores::embedded().replica(
        "endpoints: { export: /export }
limits:
  all: { rate: 1/s, except: { tenant: vip, region: eu } }
  for-a: { rate: 2/s, match: { model: a } }
  for-b: { rate: 3/s, match: { model: b, tenant: [a, other] } }
  not-a: { rate: 4/s, except: { model: a }, endpoint: export }",
    );
    for (attributes, expected) in [
        (json!({ "tenant": "a", "model": "a" }), &["1 in any second", "2 in any second"][..]),
        (
            json!({ "tenant": "a" }),
            &[
                "1 in any second",
                "2 in any second, when model is a",
                "3 in any second, when model is b",
                "4 in any second, on export, except when model is a",
            ],
        ),
    ] {
        let usage = call!(weir.usage("attributes": attributes));
        let described: Vec<&str> = usage.limits.iter().map(|it| &*it.description).collect();
        assert_eq!(described, expected);
    }
}

#[tokio::test]
async fn a_settlement_that_nearly_uses_a_budget_up_is_seen_as_near() {
    let weir = Weir::start("limits: { budget: { quota: 6000/year, meter: cents } }", &[]).await;
    let call = r#""domain": "api", "attributes": { "tenant": "a" }"#;
    let reserved = post(&weir, "reserve", &format!(r#"{call}, "meters": {{ "cents": 10 }}"#)).await;
    let id = &reserved.json()["reservation"];
    let real = format!(r#"{call}, "meters": {{ "cents": 5250 }}, "reservation": {id}"#);
    assert_eq!(post(&weir, "settle", &real).await.status, 200);

    let is_counted =
        |line: &str| line.starts_with("weir_near_limit_total{") && line.contains(r#"client="a""#);
    assert!(weir.metrics().await.lines().any(is_counted));
    let is_listed =
        async || weir.tell("top near").split_whitespace().any(|percent| percent == "87");
    eventually("it is listed", is_listed).await;
}

#[tokio::test]
async fn a_number_or_a_boolean_in_json_is_taken_as_text() {
    let weir = Weir::start("limits: { a: { rate: 9/hour, per: [user, paid] } }", &[]).await;
    let check = async |user: &str, paid: &str| {
        let attributes = format!(r#"{{ "tenant": 7, "user": {user}, "paid": {paid} }}"#);
        post(&weir, "check", &format!(r#""domain": "api", "attributes": {attributes}"#)).await
    };
    for (user, paid, left) in [(r#""42""#, r#""true""#, 8), ("42", "true", 7), ("42.0", "true", 6)]
    {
        assert_eq!(check(user, paid).await.number("x-ratelimit-remaining"), Some(left), "{user}");
    }
    let too_long = check("123456789012345678901234567890", "true").await;
    assert!(too_long.status == 400 && too_long.body.contains("user"), "{}", too_long.body);

    let entries = [("tenant", json!(7)), ("user", json!(42)), ("paid", json!(true))];
    let entries = entries.map(|(key, value)| json!({ "key": key, "value": value }));
    let body = json!({ "domain": "api", "descriptors": [{ "entries": entries }] }).to_string();
    let answer =
        try_http("POST", &format!("http://{}/json", weir.http), &[], body.as_bytes()).await;
    assert_eq!(answer.unwrap().number("x-ratelimit-remaining"), Some(5));
}
