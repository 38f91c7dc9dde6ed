//! `weir override --where`, and the attributes of keys that are added at run time.

use std::fs;

use serde_json::{Value, json};
use weir::{directory::IndexEntry, storage::Key};

use super::POLICY;
use crate::support::{
    calls::Service,
    eventually,
    redis::RedisServer,
    weir::{Weir, replica},
};

#[tokio::test]
async fn an_override_sizes_one_value_and_sees_what_was_spent() {
    let weir = Weir::start(POLICY, &[]).await;
    let web = "tenant=acme project=web";
    weir.call(&format!("{web} #hits=40")).await;
    let said = weir.tell("override acme project 42 --where project=web --reason asked");
    assert!(said.contains("For `acme`, `project` where `project=web` is 42/year."), "{said}");
    assert_eq!(weir.passes(web, 3).await, 2);
    assert_eq!(weir.size_for("tenant=acme project=app").await, 100);
    assert_eq!(weir.size_for("tenant=other project=web").await, 100);

    let verdict = &weir.json("tenant show acme")["verdict"];
    assert_eq!(verdict["causes"][0]["where"], "project=web");
    let detail = verdict["detail"].as_str().unwrap();
    assert!(
        detail.starts_with("This is for `project=web`. It allows a quota of 42 per"),
        "{detail}"
    );

    let refused = weir.call(web).await;
    assert!(refused.problem()["detail"].as_str().unwrap().contains("a quota of 42 per year"));

    let said = weir.tell("override acme project 50 --where project=web --for 1h");
    assert!(said.contains("is 50/year until ") && said.contains(", then 42/year."), "{said}");
    assert_eq!(weir.json("tenant show acme")["verdict"]["state"], "allowed");
    let listed = weir.tell("exceptions web");
    assert!(listed.contains("project where project=web  42/year (later)"), "{listed}");
    assert!(weir.tell("audit").contains("override project where project=web: 42/year"));

    for (line, cause) in [
        ("project --end", "such as `project --where 'project=web'`"),
        ("project 5/day --where project=web", "another period"),
        ("project 5 --where user=ann", "use `project`"),
        ("total 5 --where project=web", "has no `per`"),
        ("regions 5 --where region=eu", "shared limit"),
        ("project 5 --where ␣", "`where` is empty"),
    ] {
        let (code, said) = weir.run(&format!("override acme {line}"));
        assert!(code != 0 && said.contains(cause), "{line}: {said}");
    }
    for left in [42, 100] {
        weir.tell("override acme project --where project=web --end");
        assert_eq!(weir.size_for(web).await, left);
    }
}

#[tokio::test]
async fn overrides_meet_the_policys_sizes_each_other_and_a_new_tier() {
    let weir = Weir::start(POLICY, &[]).await;
    let sizes = async |tenant: &str| {
        let mut sizes = Vec::new();
        for model in ["large-1", "large-2", "small", "vip"] {
            sizes.push(weir.size_for(&format!("tenant={tenant} model={model}")).await);
        }
        sizes
    };
    for (tenant, lines, expected) in [
        ("a", &["160"][..], [8, 8, 160, 500]),
        ("b", &["20"], [8, 8, 20, 20]),
        ("c", &["20 --where model=large-1"], [20, 8, 80, 500]),
        ("d", &["30 --where model=small", "20 --where model=*"], [8, 8, 30, 20]),
        ("e", &["unlimited", "5 --where model=small"], [800, 800, 5, 800]),
        ("f", &["unlimited --where model=large-*", "9 --where model=large-2"], [800, 9, 80, 500]),
    ] {
        for line in lines {
            weir.tell(&format!("override {tenant} output {line}"));
        }
        assert_eq!(sizes(tenant).await, expected, "{lines:?}");
    }

    weir.tell("tenant set g --tier free");
    weir.tell("override g project 200 --where project=raised");
    weir.tell("override g project 50 --where project=capped");
    assert!(
        weir.tell("tenant set g --tier pro").contains("`project=raised` to 200/year has ended")
    );
    assert_eq!(weir.size_for("tenant=g project=raised").await, 300);
    assert_eq!(weir.size_for("tenant=g project=capped").await, 50);
    assert!(weir.tell("tenant set g --tier daily").contains("the limit now has another period"));
    let doctor = weir.run("doctor").1;
    assert!(
        doctor.contains("`weir override g project --where 'project=capped' --end`"),
        "{doctor}"
    );
}

#[tokio::test]
async fn a_key_brings_its_attributes_until_they_are_replaced() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("override acme project 7 --where project=web");
    let said = weir.tell("key add acme k-1 --attribute Project=web --attribute team=a");
    assert!(said.contains(": valid, with project=web,team=a"), "{said}");
    assert_eq!(weir.tell("key add acme k-1"), "It was so already.\n");
    assert_eq!(weir.size_for("api_key=k-1 project=app").await, 7);
    assert_eq!(weir.size_for("api_key=k-1 tenant=acme").await, 7);
    assert_eq!(weir.size_for("api_key=k-1 tenant=other").await, 800);
    weir.tell("key add acme k-policy --attribute project=web");
    assert_eq!(weir.size_for("api_key=k-policy").await, 7);
    let shown = weir.tell("tenant show acme");
    assert!(shown.contains("project=web,session=sha256:") && !shown.contains("hush"), "{shown}");

    for attribute in ["tier=pro", "tenant=b", "lease=1", "session=hush", "hush"] {
        let (code, said) = weir.run(&format!("key add acme k-2 --attribute {attribute}"));
        assert!(code != 0 && !said.contains("hush"), "{said}");
    }
    weir.tell("key add acme k-policy --attribute project=");
    assert_eq!(weir.size_for("api_key=k-policy").await, 100);
    weir.tell("key revoke k-1");
    weir.tell("key add acme k-1");
    assert_eq!(weir.size_for("api_key=k-1").await, 800);
}

#[tokio::test]
async fn an_export_brings_back_overrides_and_attributes_in_csv_and_json() {
    let weir = Weir::start(POLICY, &[]).await;
    for line in [
        "override a project 150 --where project=big",
        "override a project 120",
        "override a project 110 --self-service",
        "override a project 5 --where project=big --self-service",
        "override b project 7 --where project=\"x,␣y;␣z=[1]|\"",
        "key add a k-1 --attribute project=big",
        "key add a k-2",
        "key add b k-3 --attribute project=\"x,␣y;␣z=[1]|\"",
    ] {
        weir.tell(line);
    }
    let state = |weir: &Weir| {
        let rows = weir.tell("tenant export --json");
        rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect::<Vec<Value>>()
    };
    let exported = state(&weir);
    assert_eq!(exported[0]["limits"]["self-service:project[project=big]"], "5/year");
    for export in ["tenant export", "tenant export --json"] {
        fs::write(weir.process.path("file"), weir.tell(export)).unwrap();
        assert_eq!(weir.json("tenant import file")["changed"], 0);
        weir.tell("tenant remove a");
        weir.tell("tenant remove b");
        assert_eq!(weir.json("tenant import file")["changed"], 2);
        assert_eq!(state(&weir), exported);
        for (key, size) in [("k-1", 5), ("k-2 project=other", 110), ("k-3", 7)] {
            assert_eq!(weir.size_for(&format!("api_key={key}")).await, size, "{key}");
        }
    }

    for (file, cause) in [
        ("tenant,key,key_attributes\nc,k-4,project=a\nc,k-4,project=b", "line 2 gives another set"),
        ("tenant,key,key_attributes\nc,,project=a", "needs keys"),
        ("tenant,key,key_attributes\nc,k-4,tier=pro", "may not set `tier`"),
        ("tenant,keys\nc,\"[{'key':'k-4','attributes':{'a':'b'}}]\"", "JSON object"),
        ("tenant,limits\nc,project[user=a]=5", "does not have under `per`"),
    ] {
        fs::write(weir.process.path("file"), file).unwrap();
        let (code, said) = weir.run("tenant import file");
        assert!(code != 0 && said.contains(cause), "{file}: {said}");
    }
}

/// Version 0.1 ignores the fields that it does not know, and any override of a limit that it lacks.
#[tokio::test]
async fn what_is_stored_reaches_other_replicas_and_names_no_limit_to_an_older_one() {
    let redis = RedisServer::start().await;
    let url = redis.url();
    let (one, other) = tokio::join!(replica(POLICY, &url), replica(POLICY, &url));
    one.tell("override a project 9 --self-service");
    one.tell("override a project 7 --where project=web");
    one.tell("key add a k-1 --attribute project=web");
    eventually("the other has it", async || other.size_for("api_key=k-1").await == 7).await;

    let stored: Vec<String> =
        redis.ask(&format!("HVALS {}:records", Key::new(["directory"]).as_str()));
    let record: Value = serde_json::from_str(&stored[0]).unwrap();
    let limits = record[1]["overrides"].as_array().unwrap().iter().map(|it| it["limit"].clone());
    assert_eq!(limits.collect::<Value>(), json!(["project\nself-service", "project\nproject=web"]));
    // A million of these may be in memory, each with its `Arc` in a block of 192 bytes.
    assert_eq!(size_of::<IndexEntry>(), 160);
}

#[tokio::test]
async fn a_call_is_settled_for_its_project_though_its_key_has_been_revoked() {
    let policy = "limits: { project: { quota: 1000/month, meter: tokens, per: [project] } }";
    let weir = Weir::start(policy, &[]).await;
    weir.tell("key add acme k-web --attribute project=web");
    assert!(weir.call("api_key=k-web lease=1 | meter=tokens #hits=900").await.allowed());
    weir.tell("key revoke k-web");
    weir.call("api_key=k-web lease=1 | spent=tokens #hits=100").await;
    let left = weir.call("tenant=acme project=web | meter=tokens #hits=1").await;
    assert_eq!(left.status().limit_remaining, 899);
}

#[tokio::test]
async fn a_settlement_with_a_revoked_key_counts_once_however_often_it_is_sent() {
    let weir = Weir::start("limits: { month: { quota: 1000/month, meter: tokens } }", &[]).await;
    weir.tell("key add acme k-1");
    let mut call =
        serde_json::json!({ "attributes": { "api_key": "k-1" }, "meters": { "tokens": 9 } });
    call["reservation"] = weir.v1("reserve", "", call.clone(), "20s").await["reservation"].take();
    weir.tell("key revoke k-1");
    for _ in 0..2 {
        let answer = weir.v1("settle", "", call.clone(), "20s").await;
        assert_eq!([&answer["client"], &answer["limits"][0]["used"]], ["acme", "9"]);
    }
}

#[tokio::test]
async fn a_cap_of_another_period_is_refused_also_where_calls_bring_the_tier() {
    let policy =
        "default_tier: a\ntiers: { a: { cap: { quota: 9/month, per: [project] } }, b: {} }";
    let weir = Weir::start(policy, &[]).await;
    let (_, said) = weir.run("override acme cap 1/day --where project=web");
    assert!(said.contains("has another period"), "{said}");
    weir.tell("override acme cap 1/month --where project=web");
}
