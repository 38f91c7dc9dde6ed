//! Tokens that are narrowed to a domain, and a file of tokens that changes.

use std::fs;

use crate::{
    admin::documented_routes,
    support::{calls::Service, eventually, weir::Weir},
};

const FULL: &str = "operator-token-of-16";
const NARROW: &str = "narrowed-token-of-16";

#[tokio::test]
async fn a_narrowed_token_learns_nothing_of_other_domains() {
    let folder = tempfile::tempdir().unwrap();
    let policy = "{ domain: shop }\n---\n{ domain: api, limits: { hush: { rate: 9/min, per: user } }, tenants: { hush: { keys: k-1 } } }";
    fs::write(folder.path().join("weir.yaml"), policy).unwrap();
    let tokens =
        format!("ops full {FULL}\nteam full {NARROW} DOMAIN=Shop\nlost read domain=gone {NARROW}2");
    fs::write(folder.path().join("tokens"), tokens).unwrap();
    let weir = Weir::start_in(folder, &["--admin-tokens", "tokens"]).await;
    weir.call("tenant=hush meter=hush").await;
    weir.api_as(FULL, "PUT tenants/hush/overrides/hush", r#"{"value":0}"#).await;
    fs::write(weir.process.path("weir.yaml"), "{ domain: api, hush: 1 }").unwrap();
    let is_shown = async || weir.api_as(FULL, "GET status", "").await.body.contains("`hush`");
    eventually("the policy fails to load", is_shown).await;

    for (method, path) in
        documented_routes().into_iter().filter(|(_, path)| path != "/openapi.yaml")
    {
        let line = format!("{method} {}", &path[1..]);
        let own = weir.api_as(NARROW, &line, "").await;
        assert_eq!(own.status == 403, ["/backup", "/restore"].contains(&&*path), "{line}");
        let other = weir.api_as(NARROW, &format!("{line}?domain=api"), "").await;
        assert!(other.status == 403 || path == "/status", "{line}");
        let lost = weir.api_as(&format!("{NARROW}2"), &line, "").await;
        for body in [&own.body, &other.body, &lost.body] {
            assert!(
                !body.contains("hush") && !body.contains("api\"") && !body.contains("`api`"),
                "{line}: {body}"
            );
        }
        if path != "/status" {
            assert_eq!(
                weir.api_as(NARROW, &format!("{line}?domain=none"), "").await.body,
                other.body
            );
        }
    }
    let by_key = weir.api_as(NARROW, "GET clients/Bearer%20k-1", "").await;
    assert!(by_key.body.contains("no tenant has this key"), "{}", by_key.body);
    let doctor = weir.api_as(NARROW, "GET doctor", "").await.json();
    assert_eq!(doctor["findings"][0]["summary"], "The latest policy did not load.");
    let audit = weir.api_as(FULL, "GET audit?domain=shop", "").await.json();
    assert_eq!(audit[0]["who"], "team");
}

#[tokio::test]
async fn the_file_reloads_and_a_bad_one_leaves_the_last_good_tokens() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: api").unwrap();
    fs::write(folder.path().join("tokens"), "old read hush-hush-hush-old").unwrap();
    let weir = Weir::start_in(folder, &["--admin-tokens", "tokens", "--admin-token", FULL]).await;
    let status = async |token: &str| weir.api_as(token, "GET status", "").await.status;
    let doctor = async || weir.api_as(FULL, "GET doctor", "").await.body;

    for (text, cause) in
        [("", "holds no token"), ("new full domain=hush-hush-hush-hush", "tokens:1")]
    {
        fs::write(weir.process.path("tokens"), text).unwrap();
        eventually("the doctor says so", async || doctor().await.contains(cause)).await;
        assert_eq!(status("hush-hush-hush-old").await, 200);
        assert_eq!(weir.metric("weir_admin_tokens_load_ok").await, Some(0.0));
    }
    assert!(!doctor().await.contains("hush"));

    fs::write(weir.process.path("tokens"), "new read hush-hush-hush-new").unwrap();
    eventually("the old token is gone", async || status("hush-hush-hush-old").await != 200).await;
    assert_eq!((status("hush-hush-hush-new").await, status(FULL).await), (200, 200));
    assert!(!doctor().await.contains("tokens-not-loaded"));
    let log = weir.process.log();
    assert!(log.contains("the last good ones stay") && !log.contains("hush"), "{log}");
}
