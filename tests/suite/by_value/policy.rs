//! `where` in the policy.

use std::{fs, path::Path};

use serde_json::json;
use weir::policy::{Domain, KeyHash};

use crate::{
    on_each_store,
    support::{calls::Service, in_process::Stores, weir::Weir},
};

on_each_store!(the_first_size_that_matches_counts_on_the_same_counter);

async fn the_first_size_that_matches_counts_on_the_same_counter(stores: Stores) {
    let before = stores.replica("limits: { it: { rate: 6/min, per: [model] } }");
    assert_eq!(before.passes("tenant=a model=large-1", 1).await, 1);
    let weir = stores.replica(
        r#"limits:
  it: { rate: 6/min, per: [model], where: { model=large-2: 4, "model=large-*": 2/min, model=free: unlimited } }"#,
    );
    for (model, passes) in
        [("large-1", 1), ("large-2", 4), ("large-3", 2), ("small", 6), ("free", 9)]
    {
        assert_eq!(weir.passes(&format!("tenant=a model={model}"), 9).await, passes, "{model}");
    }
    let refused = weir.call("tenant=a model=large-3").await;
    assert_eq!(refused.header("X-RateLimit-Limit"), Some("2"));
    assert!(refused.problem()["detail"].as_str().unwrap().contains("(2 in any minute) is used up"));
    assert_eq!(weir.passes("tenant=b model=free | model=large-1", 9).await, 2);
}

#[tokio::test]
async fn any_attribute_under_per_can_be_picked() {
    let hashed = KeyHash::of(b"k-2");
    let weir = Stores::embedded().replica(&format!(
        r#"endpoints: {{ run: "/run/{{model}}", pair: /pair, key: /key, net: /net }}
limits:
  path: {{ rate: 9/min, endpoint: run, per: [model], where: {{ model=Large: 1, "model=Mid-*": 2 }} }}
  pair: {{ rate: 9/min, endpoint: pair, per: [user, model], where: {{ "user=ann, model=a": 1, model=a: 2 }} }}
  keys: {{ rate: 9/min, endpoint: key, per: [api_key], where: {{ api_key=k-1: 1, "api_key={hashed}": 2 }} }}
shared:
  nets: {{ rate: 9/min, endpoint: net, per: [remote_address/24], where: {{ remote_address=10.1.0.0/16: 3 }} }}
tenants: {{ a: {{ keys: [k-1, k-2, k-3] }} }}"#
    ));
    for (call, passes) in [
        ("path=/run/LARGE", 1),
        ("path=/run/mid-1", 2),
        ("path=/pair user=ann model=a", 1),
        ("path=/pair user=bob model=a", 2),
        ("path=/pair user=ann model=A", 9),
        ("path=/pair model=a", 2),
        ("path=/key api_key=Bearer␣k-1", 1),
        ("path=/key api_key=k-2", 2),
        ("path=/key api_key=k-3", 9),
        ("path=/net remote_address=10.1.7.7", 3),
        ("path=/net remote_address=10.2.7.7", 9),
    ] {
        assert_eq!(weir.passes(&format!("tenant=a {call}"), 10).await, passes, "{call}");
    }
}

#[tokio::test]
async fn tiers_and_tenants_inherit_where_as_any_other_option() {
    let stores = Stores::embedded();
    let policy = r#"limits: { NAME: { rate: 6/min, per: [model], where: { model=large: 2 }, FORMERLY } }
default_tier: plain
tiers:
  plain: {}
  larger: { NAME: 8/min }
  worded: { NAME: { message: Ask us. } }
  cleared: { NAME: { where: {} } }
  off: { NAME: unlimited }
tenants:
  again: { tier: "off", limits: { NAME: 7/min } }
  only: { tier: "off", limits: { NAME: { where: { model=small: 1 } } } }"#;
    let weir = stores.replica(&policy.replace("NAME", "old").replace("FORMERLY", ""));
    let cases = [
        ("larger", 2, 8),
        ("worded", 2, 6),
        ("cleared", 6, 6),
        ("off", 9, 9),
        ("again", 2, 7),
        ("only", 9, 1),
    ];
    for (name, large, small) in cases {
        let passes =
            async |model| weir.passes(&format!("tenant={name} tier={name} model={model}"), 9).await;
        assert_eq!((passes("large").await, passes("small").await), (large, small), "{name}");
    }
    let refused = weir.call("tenant=worded tier=worded model=large").await;
    assert!(refused.problem()["detail"].as_str().unwrap().ends_with("Ask us."));

    let renamed =
        stores.replica(&policy.replace("NAME", "new").replace("FORMERLY", "formerly: old"));
    assert_eq!(renamed.passes("tenant=larger tier=larger model=large", 9).await, 0);
    assert_eq!(renamed.passes("tenant=off tier=off model=large", 9).await, 9);
}

#[test]
fn a_where_that_could_not_hold_as_written_is_a_mistake_and_shows_no_secret() {
    for (limit, cause) in [
        ("where: { model=a: 1 }", "has no `per`"),
        ("per: user, where: { model=hush: 1 }", "does not have under `per`"),
        ("per: model, where: { hush: 1 }", "NAME=VALUE"),
        ("per: model, where: { model=: 1 }", "empty value"),
        ("per: model, where: { model=a: 1/hour }", "another period"),
        ("per: model, where: { model=a: lots }", "not a rate"),
        ("per: model, where: [model=a]", "expected names with values"),
        ("per: api_key, where: { api_key=hush-*: 1 }", "takes no `*`"),
        ("per: endpoint, where: { endpoint=nope: 1 }", "unknown endpoint"),
        ("per: remote_address/24, where: { remote_address=10.0.0.1: 1 }", "only a part"),
        (
            "per: model, where: { model=a: 1 } } }, tenants: { a: { limits: { it: 9/hour }",
            "inherits",
        ),
    ] {
        let policy = format!("{{ domain: api, limits: {{ it: {{ rate: 9/min, {limit} }} }} }}");
        let said = Domain::parse(Path::new("weir.yaml"), &policy).unwrap_err().to_string();
        assert!(said.contains(cause) && !said.contains("hush"), "{limit}: {said}");
    }
}

#[tokio::test]
async fn validate_explain_replay_and_usage_tell_the_size_of_the_value() {
    let policy = r#"limits:
  it: { rate: 5/hour, per: [model], where: { "model=large-*": 2, model=large-9: 4, model=free: unlimited } }
tenants: { low: { limits: { it: 1/hour } } }"#;
    let weir = Weir::start(policy, &[]).await;
    let log = ["large-1", "small"].map(|model| {
        json!({ "time": "2027-01-01T00:00:00Z", "api_key": "k-1", "model": model }).to_string()
            + "\n"
    });
    fs::write(weir.process.path("log.jsonl"), log.concat().repeat(6)).unwrap();
    fs::write(weir.process.path("tenants.csv"), "tenant,keys\na,k-1\n").unwrap();
    let replay = "replay log.jsonl --field model=model --tenants tenants.csv";
    let lines = [
        "validate",
        "explain tenant=a model=large-1",
        "explain tenant=a model=free",
        "explain tenant=a model=x",
        replay,
    ];
    let said = lines.map(|line| weir.tell(line)).concat();
    for expected in [
        "`model=large-9` never counts, since `model=large-*` matches first",
        "`it` is lowered here, but stays 2/hour where model=large-*",
        "it  2 in any hour for each model where model=large-* (from limits)",
        "it  unlimited where model=free",
        "it  5 in any hour for each model (but 2/hour where model=large-*, or else 4/hour where",
        "no call met it where model=large-9",
    ] {
        assert!(said.contains(expected), "{expected}:\n{said}");
    }
    let findings = weir.json(replay);
    let limits = findings["limits"].as_array().unwrap().iter();
    let limits = limits.map(|it| json!([it["limited"], it["peaks"]["size"], it["peaks"]["max"]]));
    assert_eq!(limits.collect::<Vec<_>>(), [json!([4, 2, 6]), json!([1, 5, 6])]);

    let tenants = "tenant,keys,key_attributes,limits\na,k-1,model=mine,it[model=mine]=3\n";
    fs::write(weir.process.path("tenants.csv"), tenants).unwrap();
    assert_eq!(weir.json(replay)["limited"], 9);

    weir.call("tenant=a model=large-1").await;
    let attributes = json!({ "attributes": { "tenant": "a", "model": "large-1" } });
    let limit = &weir.v1("usage", "a", attributes, "30s").await["limits"][0];
    assert_eq!((&limit["size"], &limit["remaining"]), (&json!("2"), &json!("1")));
}
