//! No change silently undoes another, and each answer says what holds afterwards.

use std::fs;

use weir::policy::KeyHash;

use super::size;
use crate::support::{calls::Service, eventually, weir::Weir};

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
        weir.tell(&format!("override {tenant} minute {value}"));
        says(&weir, &format!("tenant set {tenant} --tier pro"), &[answer]);
        assert_eq!(size(&weir, &format!("tenant={tenant}")).await, after, "{tenant}");
    }
    assert_eq!(weir.json("audit acme")[0]["before"]["override minute"], "10/minute");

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
    for (key, tenant) in
        [("k-acme-secret", "acme"), (&hashed, "acme"), ("Bearer␣k-globex-secret", "globex")]
    {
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
        (&KeyHash::of(b"nobody's").to_string(), "no tenant has this key"),
    ] {
        let (code, error) = weir.run(&format!("block {key}"));
        assert!(code == 1 && error.contains(cause), "{key}: {error}");
        said += &error;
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
