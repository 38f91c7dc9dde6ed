//! Credits count once, and no command loses or mints money.

use std::fs;

use futures_util::future::join_all;
use serde_json::json;

use super::{dollars_left, priced, until_left};
use crate::support::{
    calls::Service,
    eventually,
    fleet::fleet,
    redis::RedisServer,
    weir::{Weir, command},
};

const POLICY: &str = "default_tier: prepaid
tiers:
  prepaid: { minute: 100/min, credits: { balance: usd } }
  packs: { calls: { balance: requests } }";

#[tokio::test]
async fn a_credit_counts_once_for_its_id_and_is_audited() {
    let weir = Weir::start(&priced(POLICY), &[]).await;
    weir.tell("tenant set acme");
    let empty = weir.call("tenant=acme").await;
    let detail = "The limit 'credits' (a balance of usd) is used up. It needs more credit.";
    assert_eq!((empty.problem()["detail"].as_str(), empty.retry_after()), (Some(detail), None));
    assert_eq!(
        weir.json("tenant show acme")["verdict"]["causes"][0]["remedies"],
        json!(["credit"])
    );

    assert_eq!(
        weir.tell("credit acme credits $25 --id invoice-1 --reason paid"),
        "acme: all credits to credits: $25; credit invoice-1 to credits: $25\n\
         `acme` has $25 left of `credits`.\n"
    );
    assert_eq!(weir.tell("credit acme CREDITS 25.00usd --id invoice-1"), "It was so already.\n");
    weir.call("tenant=acme | meter=usd #hits=20000000").await;
    assert!(weir.tell("credit acme credits -$2.50 --id fix").contains("has $2.50 left"));
    let too_much = weir.call("tenant=acme | meter=usd #hits=2500001").await;
    assert!(too_much.problem()["detail"].as_str().unwrap().contains("has too little left"));
    assert_eq!((too_much.retry_after(), too_much.header("X-RateLimit-Reset-Usd")), (None, None));
    let shown = weir.tell("tenant show acme");
    assert!(shown.contains("$20 of $22.50, $2.50 left"), "{shown}");
    assert!(shown.contains("A call asks for $2.500001, with $2.50 left. It needs more"), "{shown}");

    for (line, cause) in [
        ("credit acme credits $26 --id invoice-1", "has been credited as $25"),
        ("credit acme credits 5 --id bare", "`5` has no currency"),
        ("credit acme credits €5 --id euro", "is not an amount of this meter"),
        ("credit acme credits $0 --id none", "changes nothing"),
        ("credit acme credits $0.0000001 --id tiny", "too many decimals"),
        ("credit acme credits $9007199254 --id vast", "may add up to"),
        ("credit acme credits $-30 --id back", "has been credited only $22.50"),
        ("credit acme credits $5 --id ␣", "needs an ID"),
        ("credit acme minute $5 --id rate", "is not a balance"),
        ("credit acme credit $5 --id slip", "did you mean `credits`?"),
        ("credit 192.0.2.1 credits $5 --id address", "is not a tenant"),
        ("override acme credits $5", "add to it with `weir credit`"),
        ("reset acme credits", "only `weir credit` changes"),
    ] {
        let (code, said) = weir.run(line);
        assert!(code != 0 && said.contains(cause), "{line}: {said}");
    }
    let body = r#"{"amount": "$1", "id": "invoice-1"}"#;
    assert_eq!(weir.api("POST tenants/acme/credits/credits", body).await.unwrap().status, 409);
    let audit = weir.json("audit acme");
    assert_eq!(audit.as_array().unwrap().len(), 3);
    assert_eq!(audit[0]["after"]["credit fix to credits"], "-$2.50");
    assert_eq!((&audit[1]["action"], &audit[1]["reason"]), (&json!("credit"), &json!("paid")));

    // None of these touches what is left.
    for line in [
        "reset acme",
        "override acme credits unlimited --for 1h",
        "override acme credits --end",
        "tenant set acme --tier packs",
        "tenant remove acme",
    ] {
        weir.tell(line);
    }
    assert_eq!(dollars_left(&weir, "acme").await, "2.50");
    assert_eq!(weir.json("tenant list"), json!([]));
    assert_eq!(dollars_left(&weir, "key:credits:acme").await, "0");

    weir.tell("tenant set bulk --tier packs");
    assert!(weir.tell("credit bulk credits $1 --id idle").contains("spends none of this"));
    weir.tell("credit bulk calls 3 --id pack");
    assert_eq!(weir.passes("tenant=bulk", 5).await, 3);
}

#[tokio::test]
async fn an_edit_that_would_change_what_money_is_worth_sets_the_credits_aside() {
    let weir = Weir::start(&priced(POLICY), &[]).await;
    weir.tell("credit acme credits $10 --id first");
    weir.call("tenant=acme | meter=usd #hits=4000000").await;
    let save = |policy: &str| {
        fs::write(weir.process.folder.path().join("weir.yaml"), format!("domain: api\n{policy}"))
    };
    save(&priced(POLICY).replace("symbol: $", "symbol: $\n    decimals: 2")).unwrap();
    until_left(&weir, "acme", "0").await;
    assert!(
        weir.tell("tenant show acme").contains("Its credits of $10 to `credits` are set aside")
    );

    let renamed = POLICY.replace("credits: { balance", "wallet: { formerly: credits, balance");
    save(&priced(&renamed).replace("75/1M }\n", "80/1M }\n")).unwrap();
    until_left(&weir, "acme", "6").await;
    let logged = ["its credits are set aside", "in usd (api) changed from $15 for 1M input"];
    let is_logged = async || logged.iter().all(|words| weir.process.log().contains(words));
    eventually("the edits are logged", is_logged).await;
}

#[tokio::test]
async fn credits_through_two_replicas_count_once_and_are_closed_to_version_0_1() {
    let redis = RedisServer::start().await;
    let flags = ["--redis", &redis.url(), "--redis-timeout", "20s"];
    let replicas = fleet(2, &priced(POLICY), &flags).await;
    let credits = (0..20).map(async |number| {
        let body = json!({ "amount": "$1.25", "id": number / 4 }).to_string();
        let answer = replicas[number % 2].api("POST tenants/acme/credits/credits", &body).await;
        answer.unwrap().json().as_array().unwrap().len()
    });
    assert_eq!(join_all(credits).await.iter().sum::<usize>(), 5);
    until_left(&replicas[1], "acme", "6.25").await;

    /// This is how version 0.1 reads a record. What it can read, it may write again without the
    /// fields that it does not know.
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct OldRecord {
        #[serde(rename = "listed")]
        _listed: bool,
    }
    replicas[0].tell("tenant set acme");
    let records = redis.ask::<Vec<String>>("KEYS *:records").remove(0);
    for (subject, is_readable) in [("acme", true), ("key:credits:acme", false)] {
        let value: String = redis.ask(&format!("HGET {records} api\n{subject}"));
        assert_eq!(serde_json::from_str::<(u64, OldRecord)>(&value).is_ok(), is_readable);
    }
}

#[tokio::test]
async fn an_export_carries_what_is_left_and_an_import_never_adds_to_it() {
    let policy = priced(POLICY);
    let (mut old, new) = tokio::join!(Weir::start(&policy, &[]), Weir::start(&policy, &[]));
    old.tell("tenant set listed --tier prepaid");
    for (tenant, spent) in [("listed", 2_500_001), ("vouched", 0), ("overdrawn", 12_000_000)] {
        old.tell(&format!("credit {tenant} credits $10 --id first"));
        old.call(&format!("tenant={tenant} | spent=usd #hits={spent}")).await;
    }
    let csv = old.tell("tenant export");
    assert_eq!(
        csv,
        "tenant,tier,timezone,cycle_day,keys,revoked_keys,limits,opening_balances\n\
         listed,prepaid,,,,,,credits=$7.499999\noverdrawn,,,,,,,credits=-$2\nvouched,,,,,,,credits=$10\n"
    );
    let lines = old.tell("tenant export --json");
    for (weir, file, left_out) in [(&new, &lines, 0), (&new, &csv, 3), (&old, &csv, 3)] {
        let body = weir.api("POST import", file).await.unwrap().body;
        let progress: serde_json::Value = body.lines().last().unwrap().parse().unwrap();
        assert_eq!(progress["balances_already_open"], left_out, "{body}");
        assert_eq!(weir.tell("tenant export"), csv);
    }
    assert!(new.tell("credit overdrawn credits $5 --id second").contains("has $3 left"));

    // A migration moves no counters, so the credits alone would be new money.
    let redis = RedisServer::start().await;
    old.process.signal(rustix::process::Signal::TERM);
    old.process.exit_status().await;
    let mut migrate = command();
    migrate.args(["migrate", "--redis", &redis.url()]).current_dir(&old.process.folder);
    let said = String::from_utf8(migrate.output().unwrap().stdout).unwrap();
    assert!(said.contains("Moved 3 records") && said.contains("Nor are balances"), "{said}");
}
