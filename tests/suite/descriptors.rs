//! envoyproxy/ratelimit's format on every store, on a clock that the test moves.

#[path = "../differential/generate.rs"]
mod generate;

use serde_json::json;
use weir::{
    api::Frontend,
    compat::FormatSettings,
    proto::envoy::{RateLimitOverride, RateLimitRequest, rate_limit_response::Code},
};

use crate::support::{
    calls::{Answer, Service, request},
    in_process::Stores,
};

crate::on_each_store!(
    a_refused_call_is_free_unless_it_reports_several_hits,
    a_look_is_refused_once_a_report_of_one_hit_has_gone_over,
    a_shadow_counts_and_refuses_nothing,
    quotas_refuse_only_when_all_are_over,
    descriptors_of_one_counter_add_up,
    a_backend_is_exhausted_once_any_of_its_quotas_is,
    a_refund_stops_at_nothing_used,
    windows_are_counted_from_the_epoch,
    concurrent_calls_are_exact,
);

/// Each status as `OK` or `OVER` with what is left, or `-` for one with no limit. A refused call
/// has `429:` before them.
async fn statuses(weir: &Frontend, call: &str) -> String {
    summary(&weir.call(call).await)
}

fn summary(answer: &Answer) -> String {
    let each =
        answer.0.statuses.iter().map(|status| match (status.code(), &status.current_limit) {
            (Code::Ok, None) if status.limit_remaining == 0 => "-".to_owned(),
            (Code::Ok, _) => format!("OK {}", status.limit_remaining),
            _ => format!("OVER {}", status.limit_remaining),
        });
    format!("{}{}", if answer.allowed() { "" } else { "429: " }, itertools::join(each, ", "))
}

async fn expect(weir: &Frontend, steps: &[(&str, &str)]) {
    for (step, (call, expected)) in steps.iter().enumerate() {
        assert_eq!(statuses(weir, call).await, *expected, "step {step}: {call}");
    }
}

/// Hourly limits on bare keys, each as `KEY SIZE [OPTION]`.
fn hourly(rules: &[&str]) -> String {
    let rules = rules.iter().map(|rule| {
        let words: Vec<&str> = rule.split(' ').collect();
        let options: String = words[2..].iter().map(|option| format!(", {option}: true")).collect();
        format!(
            "  - {{ key: {}, rate_limit: {{ unit: hour, requests_per_unit: {} }}{options} }}\n",
            words[0], words[1]
        )
    });
    format!("descriptors:\n{}", rules.collect::<String>())
}

fn with_limit(call: &str, count: u32, unit: i32, multiplier: Option<u32>) -> RateLimitRequest {
    let mut request = request(call);
    request.descriptors[0].limit = Some(RateLimitOverride {
        requests_per_unit: count,
        unit,
        unit_multiplier: multiplier.map(Into::into),
    });
    request
}

async fn a_refused_call_is_free_unless_it_reports_several_hits(stores: Stores) {
    let policy = hourly(&["a 1", "b 10"]);
    let steps = [
        ("a=1 | b=1", "OK 0, OK 9"),
        ("a=1 | b=1", "429: OVER 0, OK 9"),
        ("a=1 | b=1 #hits=4", "429: OVER 0, OK 5"),
        ("b=1 #hits=20", "429: OVER 0"),
        ("b=1 #hits=0", "429: OVER 0"),
    ];
    expect(&stores.replica(&policy), &steps).await;
    expect(&stores.replica(&hourly(&["a 3", "b 30"])), &[("a=1 | b=1", "OK 1, OK 4")]).await;

    let free = FormatSettings { free_refusals: true, ..FormatSettings::default() };
    let steps = [("a=2 #hits=2 | b=2 #hits=4", "429: OVER 0, OK 10"), ("a=2 | b=2", "OK 0, OK 9")];
    expect(&stores.replica_with(&policy, &free), &steps).await;
}

async fn a_look_is_refused_once_a_report_of_one_hit_has_gone_over(stores: Stores) {
    let weir = stores.replica(&hourly(&["a 1", "none 0"]));
    let steps = [
        ("a=1 #hits=0 | none=1 #hits=0", "OK 1, OK 0"),
        ("a=1", "OK 0"),
        ("a=1 #hits=0", "OK 0"),
        ("a=1 | none=1", "429: OVER 0, OVER 0"),
        ("a=1 #hits=0 | none=1 #hits=0", "429: OVER 0, OVER 0"),
    ];
    expect(&weir, &steps).await;
    expect(&stores.replica(&hourly(&["a 2"])), &[("a=1 #hits=0", "OK 1")]).await;
    stores.wait(3_600_000);
    expect(&weir, &steps[..3]).await;
}

async fn a_shadow_counts_and_refuses_nothing(stores: Stores) {
    let policy = hourly(&["s 1 shadow_mode", "t 5 shadow_mode", "a 3"]);
    let steps = [
        ("s=1 | t=1 | a=1", "OK 0, OK 4, OK 2"),
        ("s=1 | t=1 | a=1", "OK 0, OK 3, OK 1"),
        ("s=1 | t=1 | a=1", "OK 0, OK 2, OK 0"),
        ("s=1 | t=1 | a=1", "429: OK 0, OK 2, OVER 0"),
    ];
    expect(&stores.replica(&policy), &steps).await;

    let all = FormatSettings { shadow: true, ..FormatSettings::default() };
    let steps = [("t=1 | a=1", "OK 1, OVER 0"), ("t=1 | a=1", "OK 0, OVER 0")];
    expect(&stores.replica_with(&policy, &all), &steps).await;
}

async fn quotas_refuse_only_when_all_are_over(stores: Stores) {
    let policy = hourly(&["p 1 quota_mode", "q 2 quota_mode", "s 0 quota_mode shadow_mode", "a 9"]);
    let steps = [
        ("p=1 | q=1 | a=1", "OK 0, OK 1, OK 8"),
        ("p=1 | q=1 | a=1", "OVER 0, OK 0, OK 7"),
        ("p=1 | q=1 | a=1 | other=1", "429: OVER 0, OVER 0, OK 7, -"),
        ("p=1 #hits=0 | q=1 #hits=0", "429: OVER 0, OVER 0"),
        ("p=1 | s=1 | a=1", "OVER 0, OK 0, OK 6"),
    ];
    expect(&stores.replica(&policy), &steps).await;

    let all = FormatSettings { quota_mode: true, ..FormatSettings::default() };
    let steps = [
        ("a=2 #hits=10 | q=2", "OVER 0, OK 1"),
        ("a=2", "429: OVER 0"),
        ("a=2 | other=1", "OVER 0, -"),
    ];
    expect(&stores.replica_with(&policy, &all), &steps).await;
}

/// As Envoy AI Gateway sends them: for each backend, a quota for the tenant and one for the model.
async fn a_backend_is_exhausted_once_any_of_its_quotas_is(stores: Stores) {
    let policy = "descriptors:
  - key: backend_name
    descriptors:
      - key: model_name_override
        quota_mode: true
        rate_limit: { unit: day, requests_per_unit: 1000 }
        descriptors: [{ key: tenant, quota_mode: true, rate_limit: { unit: day, requests_per_unit: 2 } }]";
    let settings = FormatSettings { dynamic_metadata: true, ..FormatSettings::default() };
    let weir = stores.replica_with(policy, &settings);
    let of = |backend: &str| {
        let model = format!("backend_name={backend} model_name_override=m");
        format!("{model} tenant=t | {model}")
    };
    assert_eq!(weir.passes_at_once(&of("a"), 5, 5).await, 2);
    expect(&weir, &[(&of("a"), "429: OVER 0, OK 998")]).await;

    let both = format!("{} | {}", of("a"), of("b"));
    let passed = |answer: Answer| json!(answer.0.dynamic_metadata)["passedBackends"].clone();
    for _ in 0..2 {
        let answer = weir.call(&both).await;
        assert!(answer.allowed());
        assert_eq!(passed(answer), json!([{ "backend_name": "b", "model_name_override": "m" }]));
    }
    for _ in 0..2 {
        let refusal = weir.call(&both).await;
        assert_eq!(summary(&refusal), "429: OVER 0, OK 996, OVER 0, OK 998");
        assert_eq!(passed(refusal), json!(null));
    }
}

async fn descriptors_of_one_counter_add_up(stores: Stores) {
    let steps = [
        ("a=1 | b=1 | a=1 #hits=2", "OK 3, OK 8, OK 1"),
        ("a=1 | b=1 | a=1", "429: OK 1, OK 8, OVER 0"),
        ("a=1", "OK 0"),
        ("a=2 | a=2 #hits=0", "OK 3, OK 3"),
    ];
    expect(&stores.replica(&hourly(&["a 4", "b 9"])), &steps).await;
}

async fn a_refund_stops_at_nothing_used(stores: Stores) {
    let steps = [
        ("a=1 #refund=100", "OK 2"),
        ("a=1 #hits=2", "OK 0"),
        ("a=1 #refund=1 | none=1", "429: OK 1, OVER 0"),
        ("a=1", "OK 0"),
        ("a=1", "429: OVER 0"),
    ];
    expect(&stores.replica(&hourly(&["a 2", "none 0"])), &steps).await;
}

async fn windows_are_counted_from_the_epoch(stores: Stores) {
    stores.set_date("2027-03-10T12:00:07.250");
    let seconds = (stores.now() / 1000) as i64;
    let policy = |unit: &str| {
        format!("descriptors: [{{ key: a, rate_limit: {{ requests_per_unit: 1, unit: {unit} }} }}]")
    };
    for (unit, length) in [
        ("second", 1),
        ("MINUTE", 60),
        ("second, unit_multiplier: 10", 10),
        ("week", 7 * 86_400),
        ("month", 30 * 86_400),
        ("year", 365 * 86_400),
    ] {
        let weir = stores.replica(&policy(unit));
        for call in ["a=1 #hits=0", "a=1", "a=1"] {
            let reset = weir.call(call).await.status().duration_until_reset.unwrap();
            assert_eq!((reset.seconds, reset.nanos), (length - seconds % length, 0), "{unit}");
        }
    }

    let by_calendar = FormatSettings { calendar_months: true, ..FormatSettings::default() };
    let weir = stores.replica_with(&policy("month"), &by_calendar);
    for (date, allowed) in
        [("01-31T23:59:59", true), ("02-01T00:00:00", true), ("02-28T12:00:00", false)]
    {
        stores.set_date(&format!("2028-{date}"));
        assert_eq!(weir.call("a=1").await.allowed(), allowed, "{date}");
    }
}

async fn concurrent_calls_are_exact(stores: Stores) {
    let weir = stores.replica(&hourly(&["a 100", "b 1000", "c 1000", "d 1000"]));
    assert_eq!(weir.passes_at_once("a=1 | b=1 | c=1 | d=1", 1000, 256).await, 100);
    expect(&weir, &[("b=1 | c=1 | d=1", "OK 899, OK 899, OK 899")]).await;
}

#[tokio::test]
async fn a_value_wins_over_a_pattern_and_that_over_a_bare_key() {
    let limit = |size: u32| json!({ "unit": "hour", "requests_per_unit": size });
    let rules = json!([
        { "key": "k", "rate_limit": limit(10), "descriptors": [{ "key": "under", "rate_limit": limit(20) }] },
        { "key": "k", "value": "*.png", "rate_limit": limit(30) },
        { "key": "k", "value": "files/*", "share_threshold": true, "rate_limit": limit(40),
          "descriptors": [{ "key": "user", "rate_limit": limit(50) }] },
        { "key": "k", "value": "a*b?*a", "rate_limit": limit(60) },
        { "key": "k", "value": "files/x", "rate_limit": limit(70) },
        { "key": "k", "value": " open" },
        { "key": "k_joined", "rate_limit": { "unlimited": true } },
    ]);
    let steps = [
        ("k=other | k=Other | k= | K=other", "OK 9, OK 9, OK 9, -"),
        ("k=files/x | k=files/a.png | k=b.png", "OK 69, OK 29, OK 29"),
        ("k=files/a | k=files/b", "OK 39, OK 38"),
        ("k=files/a user=1 | k=files/b user=1 | k=files/b user=2", "OK 49, OK 48, OK 49"),
        ("k=ab?a | k=abxa", "OK 59, OK 9"),
        (
            "k=other under=1 | k=files/x under=1 | k=other under=1 more=1 | under=1 k=other",
            "OK 19, -, -, -",
        ),
        ("k=␣open | k=open | k=joined | ", "-, OK 9, OK 4294967295, -"),
    ];
    let weir = Stores::embedded().replica(&format!("descriptors: {rules}"));
    expect(&weir, &steps).await;

    let in_capitals = RateLimitRequest { domain: "API".into(), ..request("k=other") };
    assert_eq!(summary(&weir.send(in_capitals).await.unwrap()), "-");
}

#[tokio::test]
async fn descriptors_that_read_alike_when_joined_are_counted_apart() {
    let weir = Stores::embedded().replica(&hourly(&["a 5", "a_b 5"]));
    expect(&weir, &[("a=b_c | a_b=c", "OK 4, OK 4")]).await;
}

#[tokio::test]
async fn a_replaced_limit_is_not_counted() {
    let weir = Stores::embedded().replica(
        "descriptors:
  - { key: a, rate_limit: { name: general, unit: hour, requests_per_unit: 1 } }
  - { key: b, shadow_mode: true, rate_limit: { replaces: [name: general], unit: hour, requests_per_unit: 5 } }
  - { key: c, rate_limit: { replaces: [name: general], unlimited: true } }",
    );
    let steps = [("a=1 | b=1", "-, OK 4"), ("c=1 | a=1", "OK 4294967295, -"), ("a=1", "OK 0")];
    expect(&weir, &steps).await;
    assert_eq!(weir.call("a=2").await.limit(), Some("general"));
}

#[tokio::test]
async fn a_descriptor_may_bring_its_own_limit() {
    let weir = Stores::embedded().replica(&hourly(&["a 1 shadow_mode"]));
    let ask = async |request| summary(&weir.send(request).await.unwrap());
    expect(&weir, &[("a=1", "OK 0")]).await;
    assert_eq!(ask(with_limit("a=1", 2, 3, None)).await, "OK 0");
    assert_eq!(ask(with_limit("a=1", 2, 3, None)).await, "429: OVER 0");

    let answer = weir.send(with_limit("no=rule", 5, 1, Some(30))).await.unwrap();
    let limit = json!({ "requestsPerUnit": 5, "unit": "SECOND", "unitMultiplier": 30 });
    assert_eq!(json!(answer.status().current_limit), limit);
    assert_eq!(answer.status().duration_until_reset.unwrap().seconds, 30);

    for (unit, multiplier) in [(0, None), (99, None), (1, Some(0)), (6, Some(u32::MAX))] {
        let error = weir.send(with_limit("b=1", 5, unit, multiplier)).await.unwrap_err();
        assert_eq!(error.code(), tonic::Code::InvalidArgument, "{error}");
    }
    assert_eq!(ask(with_limit("b=1", 5, 1, None)).await, "OK 4");
}

#[tokio::test]
async fn headers_and_metadata_come_only_when_asked_for() {
    let policy = "descriptors:
  - { key: a, quota_mode: true, rate_limit: { unit: hour, requests_per_unit: 1 }, metadata: { to: { name: a, id: 1 } } }
  - { key: b, quota_mode: true, rate_limit: { unit: day, requests_per_unit: 5 }, metadata: { to: { name: b, tags: ['1', true] } } }";
    let plain = Stores::embedded().replica(policy).call("a=1 #hits=9").await.0;
    assert!(plain.response_headers_to_add.is_empty() && plain.raw_body.is_empty());
    assert_eq!(plain.dynamic_metadata, None);

    let limit_headers = Some(["L", "R", "T"].map(String::from));
    let settings =
        FormatSettings { limit_headers, dynamic_metadata: true, ..FormatSettings::default() };
    let weir = Stores::embedded().replica_with(policy, &settings);
    let first = weir.call("a=1 | b=2 #hits=1").await;
    assert_eq!(["L", "R", "T"].map(|name| first.header(name).unwrap()), ["1", "0", "3600"]);
    assert_eq!(
        json!(first.0.dynamic_metadata),
        json!({
            "domain": "api",
            "descriptors": [{ "entries": ["a=1"] }, { "entries": ["b=2"], "hitsAddend": 1.0 }],
            "metadata": { "to": { "name": "a", "id": 1.0, "tags": ["1", true] } },
        })
    );
    let unknown = weir.send(RateLimitRequest { domain: "other".into(), ..request("a=1") }).await;
    assert_eq!(json!(unknown.unwrap().0.dynamic_metadata)["domain"], "other");
    let second = weir.call("a=1 | b=2").await;
    assert_eq!(json!(second.0.dynamic_metadata)["metadata"]["to"]["name"], "b");
}

/// A Cluster takes a call apart and gives back, where the others decide it in one step.
#[tokio::test]
async fn all_stores_agree_on_generated_calls() {
    let stores = [Stores::embedded(), Stores::redis().await, Stores::cluster().await];
    let mut rng = fastrand::Rng::with_seed(4);
    let mut refused = 0;
    for round in 0..12 {
        let policy = format!("descriptors: {}", generate::descriptors(&mut rng));
        let settings = FormatSettings {
            quota_mode: round % 4 == 3,
            free_refusals: round % 3 == 2,
            ..FormatSettings::default()
        };
        let [embedded, others @ ..] =
            stores.each_ref().map(|it| it.replica_with(&policy, &settings));
        for _ in 0..200 {
            let call = generate::call(&mut rng, "api");
            let expected = embedded.send(call.clone()).await.unwrap();
            refused += usize::from(!expected.allowed());
            for other in &others {
                assert_eq!(
                    other.send(call.clone()).await.unwrap().0,
                    expected.0,
                    "{}",
                    json!(call)
                );
            }
        }
        stores.iter().for_each(|it| it.wait(400 * 86_400_000));
    }
    assert!((200..2200).contains(&refused), "{refused}");
}
