//! How money is read from people, and written for them.

use std::{fs, path::Path};

use serde_json::json;
use weir::policy::Domain;

use super::priced;
use crate::support::{calls::Service, weir::Weir};

fn load(policy: &str) -> Result<Domain, String> {
    let text = format!("domain: api\n{policy}");
    Domain::parse(Path::new("weir.yaml"), &text).map_err(|problems| problems.to_string())
}

#[test]
fn amounts_are_read_in_their_usual_spellings_and_written_in_one() {
    for (meter, typed, count, shown) in [
        ("symbol: $", "$1,250.5", 1_250_500_000, "$1250.50"),
        ("symbol: $", "1_250 USD", 1_250_000_000, "$1250"),
        ("symbol: $", "$ 1.25k", 1_250_000_000, "$1250"),
        ("symbol: $", "$0.000001", 1, "$0.000001"),
        ("symbol: €, decimals: 2", "0.500 €", 50, "€0.50"),
        ("symbol: CHF", "chf 7.125", 7_125_000, "CHF 7.125"),
        ("symbol: ¥, decimals: 0", "¥500", 500, "¥500"),
        ("decimals: 3", "1.5", 1_500, "1.5"),
    ] {
        let limit = format!("limits: {{ a: {{ quota: '{typed} per month', meter: usd }} }}");
        let domain = load(&format!("meters: {{ USD: {{ {meter} }} }}\n{limit}")).unwrap();
        let rule = &domain.limits.rules()[0];
        assert_eq!((rule.limit.size(), &*rule.show(count)), (count, shown), "{typed}");
        assert_eq!(rule.resized(&rule.short_form()).as_ref(), Ok(rule));
    }
}

#[test]
fn mistakes_are_named_with_their_cause() {
    let limits = [
        ("{ quota: 100/month, meter: usd }", "`100` has no currency"),
        ("{ quota: €100/month, meter: usd }", "`€100` is not an amount of this meter"),
        ("{ quota: $1.000/month, meter: usd }", "could mean thousands or decimals"),
        ("{ quota: '$0,075/month', meter: usd }", "is not an amount"),
        ("{ quota: '$1,50/month', meter: usd }", "is not an amount"),
        ("{ quota: $-5/month, meter: usd }", "is not an amount"),
        ("{ quota: $0.0000005/month, meter: usd }", "too many decimals"),
        ("{ quota: $10G/month, meter: usd }", "the most is $9007199254.740992"),
        ("{ quota: $5/month, meter: input }", "has no `symbol`"),
        ("{ balance: $100 }", "`weir credit` gives the amount"),
        ("{ balance: 100 }", "`weir credit` gives the amount"),
        ("{ balance: usd, meter: usd }", "names its own meter"),
        ("{ balance: usd, quota: $5/day }", "both `quota` and `balance`"),
        ("{ balance: usd, per: [user] }", "cannot be `shared` or have `per`"),
        ("{ balance: usd, cooldown: 1min }", "has no `cooldown`"),
        ("{ rate: 5/s, burst: 9, soft: true }", "can be `soft`"),
        ("{ concurrent: 5, soft: true }", "can be `soft`"),
        ("{ rate: 5/s, soft: true, cooldown: 1min }", "refuses nothing"),
        ("{ quota: 5/day }, no-price: 5/s", "Weir uses itself"),
        ("5/s }\ntenants: { t: { limits: { a: { meter: usd } } }", "has no size"),
    ];
    let meters = [
        ("prices: { large: { input: 1 } }", "has no `by`"),
        ("by: model", "needs 1 to 1000 entries"),
        ("by: model, prices: { large: }", "this price is empty"),
        ("by: model, prices: { input: 15/1M }", "expected names with values"),
        ("prices: { input: 15/month }", "`month` is not a number of units"),
        ("prices: { input: 15/0 }", "`0` is not a number of units"),
        ("prices: { input: -1 }", "is not an amount"),
        ("prices: { input: 1, INPUT: 2 }", "is given twice"),
        ("prices: { usd: 1 }", "cannot have a price"),
        ("prices: { a: 1/999999937, b: 1/999999929 }", "too little in common"),
        ("decimals: 10", "write 0 to 9"),
        ("symbol: '1'", "cannot be the symbol"),
    ];
    let limits = limits.map(|(it, cause)| (priced(&format!("limits: {{ a: {it} }}")), cause));
    let meters = meters.map(|(it, cause)| (format!("meters: {{ usd: {{ {it} }} }}"), cause));
    for (policy, cause) in limits.into_iter().chain(meters) {
        let said = load(&policy).map(drop).expect_err(&policy);
        assert!(said.contains(cause), "{policy}\n{said}");
    }
}

#[tokio::test]
async fn commands_headers_and_apis_show_money() {
    let policy = "headers: [x-ratelimit, ietf]
limits: { budget: { quota: $100/month, meter: usd } }";
    let weir = Weir::start(&priced(policy), &[]).await;
    let answer = weir.call("tenant=a model=large-1 | meter=output #hits=100000").await;
    assert_eq!(answer.header("X-RateLimit-Limit-Usd"), Some("100"));
    assert_eq!(
        answer.header("RateLimit-Policy"),
        Some(r#""budget";q=100000000;weir-unit="usd";weir-decimals=6"#)
    );
    assert_eq!(answer.status().limit_remaining, 92);

    let limit = &weir.v1("usage", "a", json!({}), "30s").await["limits"][0];
    let written = json!({
        "symbol": "$", "decimals": 6, "size": "$100", "used": "$7.50", "remaining": "$92.50",
        "overage": "$0",
    });
    assert_eq!((&limit["used"], &limit["written"]), (&json!("7500000"), &written));
    assert_eq!(limit["description"], "a quota of $100 per month");

    let check = format!("check tenant=a --hits 0 --grpc {}", weir.grpc);
    for (line, expected) in [
        (&*check, "The limit 'budget' has $92.50 left, and is full again in "),
        ("tenant show a", "$7.50 of $100"),
        ("override a budget 250.5usd", "`budget` is $250.50/month."),
        ("tenant export", "budget=$250.50/month"),
        ("reset a", "budget: $7.50 used → 0 used"),
        ("explain model=small-1", "In `usd`, the call pays $0.075 for 1M input and $0.30 for 1M"),
        ("explain model=odd", "`usd` has no price for the call's `model`, so it is refused."),
        ("explain tenant=a", "if it asks for `input` or `cached` or `output`, it is refused."),
    ] {
        let said = weir.tell(line);
        assert!(said.contains(expected), "{line}: {said}");
    }
    assert!(weir.run("override a budget 50").1.contains("`50` has no currency"));
    let page = weir.api("GET policy", "").await.unwrap().body;
    assert!(page.contains("$75 for 1M output, when model is large-*"), "{page}");
}

#[tokio::test]
async fn a_replay_prices_the_calls_of_a_log() {
    let policy = "limits: { budget: { quota: $2/month, meter: usd }, credits: { balance: usd } }";
    let weir = Weir::start(&priced(policy), &[]).await;
    let line = |tenant: &str, model: &str| {
        let time = "2027-03-10T12:00:00Z";
        format!("{}\n", json!({ "time": time, "tenant": tenant, "model": model, "out": 10_000 }))
    };
    let log =
        [line("rich", "large-1").repeat(3), line("poor", "large-1").repeat(2), line("rich", "odd")];
    let folder = weir.process.folder.path();
    fs::write(folder.join("log.jsonl"), log.concat()).unwrap();
    let tenants = "tenant,Opening balances\nrich,credits=$50\npoor,credits=1 USD\n";
    fs::write(folder.join("tenants.csv"), tenants).unwrap();

    let replay = "replay log.jsonl --tenants tenants.csv --tenant-field tenant --field model=model \
                  --meter output=out";
    let findings = weir.json(replay);
    let limits = findings["limits"].as_array().unwrap();
    for name in ["budget", "credits", "no-price"] {
        let limit = limits.iter().find(|limit| limit["name"] == name).unwrap();
        assert_eq!(limit["limited"], 1, "{name}: {findings}");
    }
    assert_eq!(findings["unexercised"], json!([]));
    weir.tell(&format!("{replay} --html report.html"));
    let report = fs::read_to_string(folder.join("report.html")).unwrap();
    assert!(report.contains("<b>$2.25</b>") && report.contains("limit $2<"));
}
