//! No change silently undoes another, and each answer says what holds afterwards.

use std::fs;

use serde_json::json;
use weir::policy::KeyHash;

use super::size;
use crate::support::{
    calls::Service,
    eventually,
    weir::{Weir, command},
};

const POLICY: &str = "endpoints: { export: /export }
default_tier: free
tiers:
  anonymous: { minute: 2/min }
  free: { minute: 5/min, hourly: 5000/hour }
  pro: { minute: 1000/min, hourly: 9000/hour }
tenants: { acme: { tier: free, keys: [k-acme-secret] } }
allow: { tenants: [monitor] }";

fn says(weir: &Weir, line: &str, parts: &[&str]) {
    let said = weir.tell(line);
    assert!(parts.iter().all(|part| said.contains(part)), "{line}: {said}");
}

#[tokio::test]
async fn an_upgrade_ends_an_override_that_raised_a_limit_and_keeps_one_that_lowered_it() {
    let weir = Weir::start(POLICY, &[]).await;
    for (tenant, value, after, answer) in [
        ("acme", "10/min", 1000, "override of `minute` to 10/minute has ended"),
        ("unlisted", "10/min", 1000, "has ended"),
        ("brief", "10/min --for 1h", 1000, "has ended"),
        ("slowed", "2/min", 2, "to 2/minute stays, in place of 1000/minute"),
        ("large", "2000/min", 2000, "to 2000/minute stays"),
    ] {
        weir.call(&format!("tenant={tenant} tier=free")).await;
        weir.tell(&format!("override {tenant} minute {value}"));
        says(&weir, &format!("tenant set {tenant} --tier pro"), &[answer]);
        assert_eq!(size(&weir, &format!("tenant={tenant}")).await, after, "{tenant}");
    }
    assert_eq!(weir.json("audit acme")[0]["before"]["override minute"], "10/minute");

    weir.tell("tenant set imported --tier free");
    weir.tell("override imported minute 10");
    fs::write(weir.process.path("file"), "tenant,tier\nimported,pro").unwrap();
    says(&weir, "tenant import file", &["Overrides ended because the new tier gives more: 1."]);
    assert_eq!(size(&weir, "tenant=imported").await, 1000);
}

#[tokio::test]
async fn an_override_that_raised_a_limit_gives_way_to_a_policy_that_gives_more() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("override acme minute 10");
    weir.tell("override throttled minute 10");
    let upgraded = POLICY.replace("acme: { tier: free", "acme: { tier: pro");
    fs::write(weir.process.path("weir.yaml"), format!("domain: api\n{upgraded}")).unwrap();
    eventually("the upgrade holds", async || size(&weir, "tenant=acme").await == 1000).await;
    says(&weir, "tenant show acme", &["has no effect, since the policy now gives more"]);
    assert_eq!(size(&weir, "tenant=throttled tier=pro").await, 10);

    weir.tell("override acme minute 10");
    assert_eq!(size(&weir, "tenant=acme").await, 10);
}

#[tokio::test]
async fn a_cap_outlasts_changes_of_tier_and_never_gives_more_than_the_tier() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("tenant set listed --tier pro");
    weir.call("tenant=brought tier=pro").await;
    for tenant in ["listed", "brought"] {
        weir.tell(&format!("override {tenant} minute 100/min"));
        for (tier, expected, answer) in [
            ("pro", 100, ""),
            ("free", 5, "has no effect, since it is a cap"),
            ("pro", 100, "stays, in place of 1000/minute"),
        ] {
            says(&weir, &format!("tenant set {tenant} --tier {tier}"), &[answer]);
            assert_eq!(size(&weir, &format!("tenant={tenant}")).await, expected, "{tenant} {tier}");
        }
    }

    weir.tell("override listed minute 500 --for 1h");
    assert_eq!(size(&weir, "tenant=listed").await, 500);
    weir.tell("tenant set listed --tier free");
    assert_eq!(size(&weir, "tenant=listed").await, 5);
    weir.tell("override listed minute --end");
    says(&weir, "override listed minute 100", &["kind of override minute: a raise"]);
    assert_eq!(size(&weir, "tenant=listed").await, 100);
}

#[tokio::test]
async fn where_calls_bring_the_tier_an_override_goes_by_the_latest_or_says_that_it_cannot() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.call("tenant=raised tier=free").await;
    says(&weir, "override raised minute 10/min", &["in tier `free`, so this override is a raise"]);
    weir.call("tenant=capped tier=pro").await;
    says(&weir, "override capped minute 10/min", &["in tier `pro`, so this override is a cap"]);
    assert_eq!(weir.passes("tenant=refused", 6).await, 5);
    says(&weir, "override refused minute 10/min", &["is a raise"]);
    says(&weir, "override unseen minute 10/min", &["does not know which tier"]);
    weir.call("tenant=imported tier=free").await;
    weir.api("POST import", "tenant,limits\nimported,minute=10").await.unwrap();
    assert_eq!(weir.json("exceptions")["overrides"][0]["no_effect"], json!(null));

    for (tenant, in_free, in_pro) in [
        ("raised", 10, 1000),
        ("capped", 5, 10),
        ("refused", 10, 1000),
        ("unseen", 10, 10),
        ("imported", 10, 1000),
    ] {
        assert_eq!(size(&weir, &format!("tenant={tenant} tier=free")).await, in_free, "{tenant}");
        assert_eq!(size(&weir, &format!("tenant={tenant} tier=pro")).await, in_pro, "{tenant}");
    }
    says(&weir, "tenant set unseen --tier pro", &["stays, in place of 1000/minute"]);
}

#[tokio::test]
async fn an_override_of_format_1_gets_its_direction_once_and_only_from_a_known_tier() {
    let folder = tempfile::tempdir().unwrap();
    let record = |tenant: &str, tier: Option<&str>, value: &str| {
        let overrides = [json!({ "limit": "minute", "value": value, "until": null, "reason": "" })];
        json!(["api", tenant, 1, { "listed": true, "tier": tier, "overrides": overrides }])
    };
    let records = [
        record("raised", Some("free"), "10/minute"),
        record("capped", Some("pro"), "100/minute"),
        record("unseen", None, "100/minute"),
        record("lost", Some("gold"), "100/minute"),
    ];
    let snapshot = format!("weir directory 1\n{}\n", itertools::join(records, "\n"));
    fs::write(folder.path().join("directory-old.jsonl"), snapshot).unwrap();
    let data = folder.path().to_str().unwrap();
    assert!(command().args(["migrate", "--data", data]).output().unwrap().status.success());

    let weir = Weir::start(POLICY, &["--data", data]).await;
    for (tenant, expected) in [("raised", 1000), ("capped", 100), ("unseen", 100), ("lost", 100)] {
        weir.tell(&format!("tenant set {tenant} --tier free"));
        weir.tell(&format!("tenant set {tenant} --tier pro"));
        assert_eq!(size(&weir, &format!("tenant={tenant}")).await, expected, "{tenant}");
    }
}

#[tokio::test]
async fn an_export_with_an_edited_tier_turns_no_raise_into_a_cap() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("tenant set raised --tier free");
    weir.tell("override raised minute 10/min");
    weir.tell("override raised hourly 9500");
    fs::write(weir.process.path("file"), weir.tell("tenant export").replace("free", "pro"))
        .unwrap();
    for changed in ["changed: 1.", "changed: 0."] {
        says(&weir, "tenant import file", &[changed, "no effect in the tenant's tier: 1."]);
        assert_eq!(size(&weir, "tenant=raised").await, 1000);
    }

    fs::write(weir.process.path("file"), "tenant,tier,limits\nnew,pro,minute=10/min").unwrap();
    says(&weir, "tenant import file", &["can keep a tenant below its tier: 1."]);
    assert_eq!(size(&weir, "tenant=new").await, 10);
}

#[tokio::test]
async fn a_row_touches_no_key_of_another_tenant() {
    let weir = Weir::start(POLICY, &[]).await;
    let export_to = |name| fs::write(weir.process.path(name), weir.tell("tenant export")).unwrap();
    weir.tell("key add first k-moved");
    export_to("with-key");
    weir.tell("key revoke k-moved");
    export_to("with-revocation");
    weir.tell("key add second k-moved");
    says(&weir, "tenant import with-revocation", &["because another tenant has them: 1."]);
    assert_eq!(size(&weir, "api_key=k-moved").await, 5);

    weir.tell("key revoke k-moved");
    says(&weir, "tenant import with-key", &["because they are revoked: 1."]);
    assert_eq!(size(&weir, "api_key=k-moved").await, 2);

    weir.api("POST import", "tenant,revoked_keys\nfirst,k-acme-secret").await.unwrap();
    assert_eq!(size(&weir, "api_key=k-acme-secret").await, 5);
    weir.api("POST import", "tenant,revoked_keys\nacme,k-acme-secret").await.unwrap();
    assert_eq!(size(&weir, "api_key=k-acme-secret").await, 2);
}

#[tokio::test]
async fn a_shorter_block_never_shortens_a_longer_one() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("block acme --reason fraud");
    says(&weir, "block acme --for 1s", &["`acme` is blocked with no end.", "A longer block"]);
    assert_eq!(weir.call("tenant=acme").await.retry_after(), None);
    assert_eq!(weir.json("exceptions")["blocks"][0]["reason"], "fraud");
    assert_eq!(weir.json("audit").as_array().unwrap().len(), 1);

    let push_back = async |length: &str| {
        let body = format!(r#"{{"tier": "free", "endpoint": "EXPORT", "for": "{length}"}}"#);
        let answer = weir.api("POST block", &body).await.unwrap().json();
        let wait = weir.call("tenant=other path=/export").await.retry_after().unwrap();
        (answer[0]["warnings"].as_array().unwrap().len(), (wait + 30) / 60)
    };
    assert_eq!(push_back("1h").await, (0, 60));
    assert_eq!(push_back("10min").await, (1, 60));
    assert_eq!(push_back("2h").await, (0, 120));
    says(&weir, "unblock acme", &["Tier `free` is blocked on `export` until"]);
}

#[tokio::test]
async fn a_shorter_override_lies_over_a_longer_one() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("override acme minute 20 --for 7d");
    says(
        &weir,
        "override acme minute 50 --for 1s",
        &["is 50/minute until ", ", then 20/minute until ", ", then 5/minute."],
    );
    eventually("the longer one holds again", async || size(&weir, "tenant=acme").await == 20).await;
    weir.tell("override acme minute 30 --for 8d");
    assert_eq!(weir.json("exceptions")["total_overrides"], 1);
}

#[tokio::test]
async fn a_bare_number_keeps_the_period_of_the_override_before_it() {
    let weir = Weir::start(POLICY, &[]).await;
    says(&weir, "override acme hourly 100/min", &["what was used does not carry over"]);
    says(&weir, "override acme hourly 200", &["`hourly` is 200/minute."]);
    says(&weir, "override acme hourly 7/s --for 1h", &["is 7/second until "]);
    says(&weir, "override acme hourly 8 --for 2h", &["is 8/second until ", "then 200/minute."]);
    says(&weir, "override acme hourly 300", &["then 300/minute."]);
}

#[tokio::test]
async fn a_blocked_address_is_refused_whatever_key_or_tenant_it_brings() {
    let weir = Weir::start(POLICY, &[]).await;
    weir.tell("block 192.0.2.1");
    weir.tell("block 2001:db8::1 --endpoint export");
    for (call, passes) in [
        ("remote_address=192.0.2.1 api_key=k-acme-secret", false),
        ("remote_address=192.0.2.1 tenant=other", false),
        ("remote_address=192.0.2.1 tenant=monitor", false),
        ("remote_address=192.0.2.2 remote_address=::ffff:192.0.2.1", false),
        ("remote_address=2001:db8::2 tenant=acme path=/export", false),
        ("remote_address=2001:db8::2 tenant=acme", true),
        ("remote_address=192.0.2.2 api_key=k-acme-secret", true),
    ] {
        assert_eq!(weir.call(call).await.allowed(), passes, "{call}");
    }
}

#[tokio::test]
async fn a_key_means_its_tenant_and_is_neither_stored_nor_shown() {
    let other = "---\ndomain: other\ntenants: { far: { keys: [k-far-secret] } }";
    let weir = Weir::start(&format!("{POLICY}\n{other}"), &[]).await;
    weir.tell("key add globex k-globex-secret");
    let hashed = KeyHash::of(b"k-acme-secret").to_string();
    let mut said = String::new();
    for (key, tenant) in [
        ("k-acme-secret", "acme"),
        (&hashed, "acme"),
        ("Bearer␣k-globex-secret", "globex"),
        ("X-API-Key:␣k-acme-secret", "acme"),
        ("X-Customer:k-globex-secret", "globex"),
        ("\"Authorization:␣Bearer␣k-acme-secret\"", "acme"),
        // The key is the user of this pair.
        ("Basic␣ay1hY21lLXNlY3JldDo=", "acme"),
    ] {
        said += &weir.tell(&format!("block {key}"));
        assert!(!weir.call(&format!("tenant={tenant}")).await.allowed(), "{key}");
        for line in [
            "unblock KEY",
            "override KEY minute 7",
            "override KEY minute --end",
            "reset KEY",
            "tenant set KEY --tier pro",
            "tenant set KEY --tier free",
            "tenant show KEY",
            "tenant list KEY",
            "audit KEY",
        ] {
            let answer = weir.tell(&line.replace("KEY", key));
            assert!(answer.contains(tenant), "{line}: {answer}");
            said += &answer;
        }
    }
    weir.tell("key revoke k-globex-secret");
    for (key, cause) in [
        ("k-globex-secret", "this key is revoked"),
        ("k-far-secret", "one of domain `other`"),
        ("X-API-Key:␣k-unknown-secret", "no tenant has this key"),
        ("Bearer␣k-unknown-secret", "no tenant has this key"),
        ("Basic␣bm86Ym9keQ==", "no tenant has this key"),
        (&KeyHash::of(b"nobody's").to_string(), "no tenant has this key"),
    ] {
        let (code, error) = weir.run(&format!("block {key}"));
        assert!(code == 1 && error.contains(cause), "{key}: {error}");
        said += &error;
    }
    for name in ["Token␣Labs", "Acme:␣Europe", "turkey:eu"] {
        says(&weir, &format!("tenant set {name} --tier pro"), &[&name.replace('␣', " ")]);
    }
    let files = fs::read_dir(weir.process.path("weir-data")).unwrap();
    let stored = files.flat_map(|file| fs::read(file.unwrap().path()).unwrap()).collect::<Vec<_>>();
    for text in [said, weir.process.log(), String::from_utf8_lossy(&stored).into()] {
        assert!(!text.contains("-secret"));
    }
}

#[tokio::test]
async fn a_key_that_is_a_client_of_its_own_is_blocked_by_its_hash() {
    let weir = Weir::start(&format!("unknown_keys: default_tier\n{POLICY}"), &[]).await;
    assert!(weir.call("api_key=k-made-up").await.allowed());
    let said = weir.tell("block k-made-up");
    assert!(said.starts_with("key:") && !said.contains("made-up"), "{said}");
    assert!(!weir.call("api_key=k-made-up").await.allowed());
}

#[tokio::test]
async fn an_import_does_not_bring_back_a_revoked_key() {
    let weir = Weir::start(POLICY, &[]).await;
    let rows = "tenant,tier,keys\nglobex,pro,k-leaked;k-good\nacme,free,k-acme-secret";
    fs::write(weir.process.path("file"), rows).unwrap();
    weir.tell("tenant import file");
    weir.tell("key revoke k-leaked");
    weir.tell("key revoke k-acme-secret");
    says(&weir, "tenant import file", &["Keys left out because they are revoked: 2."]);
    for (key, expected) in [("k-leaked", 2), ("k-acme-secret", 2), ("k-good", 1000)] {
        assert_eq!(size(&weir, &format!("api_key={key}")).await, expected, "{key}");
    }
    let said = weir.tell("key add acme k-leaked");
    assert!(said.contains("those of `acme`") && !said.contains("those of `globex`"), "{said}");
    assert_eq!(size(&weir, "api_key=k-leaked").await, 5);

    weir.tell("key revoke k-good");
    weir.tell("tenant remove globex");
    assert!(!weir.tell("tenant export").contains("globex"));
}
