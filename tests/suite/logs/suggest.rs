//! What `weir suggest` works out.

use itertools::Itertools;
use serde_json::json;

use super::{Desk, calls, column, generated, list};

const ABUSERS: [&str; 3] = ["203.0.113.66", "retry-storm", "scraper"];
const HOUR: u64 = 3_600_000;

/// Also in a week that the policy was not made from.
#[test]
fn the_policy_refuses_the_abusers_and_spares_the_others() {
    for arguments in ["", "--lines 30000 --clients 300 --seed 2"] {
        let desk = Desk::new("");
        let log = String::from_utf8(generated(arguments)).unwrap();
        let is_first_week = |line: &&str| (7..14).any(|day| line.contains(&format!("[{day:02}/")));
        desk.write("log", &log);
        desk.write("week", log.split_inclusive('\n').filter(is_first_week).collect::<String>());
        let found = desk.json("suggest log --tenant-field user --output both.yaml");
        let apart = column(list(&found["set_apart"]), "client");
        assert_eq!(apart.iter().sorted().collect_vec(), ABUSERS);
        desk.json("suggest week --tenant-field user --output week.yaml");

        for policy in ["both.yaml", "week.yaml"] {
            let decisions = desk.decisions(&format!("log --tenant-field user --policy {policy}"));
            let refused = decisions.iter().filter(|it| it["result"] == "limited");
            let mut refused = column(refused, "client").into_iter().counts();
            let mut calls = column(&decisions, "client").into_iter().counts();
            if policy == "both.yaml" {
                assert_eq!(found["limited"], refused.values().sum::<usize>());
            }
            for abuser in ABUSERS {
                assert!(refused.remove(abuser).unwrap() > calls.remove(abuser).unwrap() / 2);
            }
            let [refused, calls] = [refused, calls].map(|it| it.values().sum::<usize>());
            assert!(refused * 1000 < calls, "{policy} refuses {refused} of {calls}");
        }
    }
}

#[test]
fn the_sample_log_is_what_its_generator_writes() {
    let packed = include_bytes!("../../../examples/access.log.gz");
    let sample = std::io::read_to_string(flate2::read::GzDecoder::new(&packed[..])).unwrap();
    assert!(sample.as_bytes() == generated(""), "write it afresh with examples/sample_log.rs");
}

#[test]
fn hours_and_bursts_are_measured_across_the_clock() {
    let desk = Desk::new("");
    let acme = r#""tenant":"acme","tier":"Pro""#;
    let log = [
        calls(acme, 10, 60_000, 0),
        calls(acme, 12, 60_000, 2 * HOUR),
        calls(acme, 14, 60_000, 4 * HOUR),
        // Half of it before an hour ends, and half after.
        calls(acme, 200, 100, 7 * HOUR - 10_000),
        calls(r#""tenant":"globex","tier":"pro","cost":5"#, 2, 1000, 0),
        calls(r#""tenant":"hooli","tier":"free""#, 3, 1000, 0),
    ];
    desk.write("log", log.concat());
    let found = desk.json("suggest log");
    assert_eq!(
        found["clients"][0],
        json!({
            "client": "acme", "tier": "pro", "requests": 236,
            "usual_hour": 14, "peak_hour": 200, "burst": 200,
        })
    );
    assert_eq!(
        found["tiers"][1]["burst"],
        json!({"median": 10, "p95": 200, "p99": 200, "max": 200})
    );
    let policy = found["policy"].as_str().unwrap();
    assert!(policy.contains("minute: { rate: 5/min, burst: 300 }"), "{policy}");
    assert!(policy.contains("# 5 a minute with bursts to 300"));
    assert!(policy.contains("default_tier: free"));
    assert_eq!(found["limited"], 0);
    let roomy = desk.json("suggest log --headroom 200%");
    assert_eq!(roomy["limits"][1]["sentence"], "10 a minute with bursts to 600");
}

#[test]
fn endpoints_are_found_without_their_ids() {
    let desk = Desk::new("");
    desk.write("log", generated(""));
    let found = desk.json("suggest log --tenant-field user");
    assert_eq!(
        column(list(&found["endpoints"]), "pattern").iter().sorted().collect_vec(),
        [
            "GET /v1/orders",
            "GET /v1/orders/*",
            "GET /v1/products/*",
            "GET /v1/search",
            "POST /v1/exports",
            "POST /v1/login",
            "POST /v1/orders",
        ]
    );
    desk.write("named.csv", "time,tenant,endpoint\n1804680000,a,login\n1804680001,a,export\n");
    let found = desk.json("suggest named.csv");
    assert_eq!(column(list(&found["endpoints"]), "name"), ["export", "login"]);
}

#[test]
fn slow_guessing_is_set_apart_and_a_customer_can_be_kept() {
    let desk = Desk::new("");
    let tenant = |name: &str, request| format!(r#""tenant":"{name}","request":"{request}""#);
    let ordinary = (0..20).map(|number| format!("shop-{number}")).flat_map(|name| {
        [
            calls(&tenant(&name, "GET /a"), 200, 9000, 0),
            calls(&tenant(&name, "POST /login"), 2, 1, 0),
        ]
    });
    let guesser = calls(&tenant("guesser", "POST /login"), 180, 10_000, HOUR);
    let whale = calls(&tenant("whale", "GET /a"), 2000, 900, 0);
    desk.write("log", ordinary.chain([guesser, whale]).collect::<String>());

    let found = desk.json("suggest log");
    assert_eq!(column(list(&found["set_apart"]), "client"), ["whale", "guesser"]);
    assert_eq!(found["others"]["limited"], 0);
    let kept = desk.json("suggest log --keep whale");
    assert_eq!(column(list(&kept["replay"]["worst_hit"]), "client"), ["guesser"]);
    assert!(desk.error("suggest log --keep wale").contains("no client in the log"));
}

#[test]
fn the_policy_holds_the_tenants_and_never_replaces_a_file() {
    let desk = Desk::new("");
    desk.write("log", calls(r#""api_key":"k-acme-1""#, 30, 1000, 0));
    assert!(desk.run("suggest - < log").out.contains("\nunknown_keys: default_tier\n"));

    desk.write("tenants.csv", "tenant,tier,keys\nacme,pro,k-acme-1\nglobex,free,");
    desk.json("suggest log --tenants tenants.csv --output new.yaml");
    let policy = desk.read("new.yaml");
    assert!(!policy.contains("k-acme-1") && !policy.contains("unknown_keys"), "{policy}");
    let explained = desk.json("explain --policy new.yaml api_key=k-acme-1");
    assert_eq!([&explained["client"], &explained["tier"]], ["acme", "pro"]);
    assert!(desk.error("suggest log --output new.yaml").contains("already exists"));
}
