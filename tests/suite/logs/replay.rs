//! What `weir replay` reports.

use serde_json::json;

use super::{Desk, calls, column, list};

const POLICY: &str = "
endpoints: { login: /login }
limits: { login: { rate: 2/min, endpoint: login } }
default_tier: free
tiers: { free: { minute: 10/min }, pro: { minute: 50/min } }
tenants: { acme: { tier: pro } }
";

/// 100 calls. Under `POLICY`, globex loses 20 and initech 8.
fn desk(policy: &str) -> Desk {
    let desk = Desk::new(policy);
    let log = [
        calls(r#""tenant":"acme","path":"/""#, 40, 100, 0),
        calls(r#""tenant":"globex","path":"/""#, 30, 100, 3_600_000),
        calls(r#""tenant":"initech","path":"/login""#, 10, 100, 7_200_000),
        calls(r#""tenant":"hooli","path":"/""#, 20, 60_000, 0),
    ];
    desk.write("log", log.concat());
    desk
}

#[test]
fn it_says_who_is_refused_by_what_where_and_when() {
    let desk = desk(POLICY);
    let report = desk.json("replay log");
    let totals = ["requests", "limited", "clients", "clients_limited"].map(|name| &report[name]);
    assert_eq!(totals, [100, 28, 4, 2]);
    assert_eq!(
        report["worst_hit"][0],
        json!({
            "client": "globex", "tier": "free", "requests": 30, "limited": 20, "shadow": 0,
            "limit": "minute", "first_refused": "2027-03-10T13:00:01Z",
            "last_refused": "2027-03-10T13:00:02.9Z",
        })
    );
    let limits = list(&report["limits"]);
    assert_eq!(column(limits, "from"), ["tier free", "limits", "tier pro"]);
    assert_eq!(column(limits, "limited"), ["20", "8", "0"]);
    assert_eq!(column(list(&limits[0]["peaks"]["highest"]), "peak"), ["30", "10", "1"]);
    assert_eq!(column(list(&report["endpoints"]), "limited"), ["20", "8"]);
    let steps = &report["timeline"]["steps"];
    assert_eq!([&steps[0]["requests"], &steps[60]["limited"], &steps[120]["limited"]], [41, 20, 8]);
    let text = desk.run("replay < log").out;
    assert!(text.contains("refuses 28 of 100 calls (28.0%), from 2 of 4 clients."), "{text}");
}

#[test]
fn a_change_is_shown_and_gated_by_what_it_newly_refuses() {
    let desk = desk(POLICY);
    desk.write(
        "new.yaml",
        desk.read("weir.yaml").replace("10/min", "25/min").replace("50/", "37/"),
    );
    let against = &desk.json("replay --policy new.yaml --against weir.yaml log")["against"];
    assert_eq!(against["limited"], 28);
    for (change, client, count) in [("newly_limited", "acme", 3), ("newly_allowed", "globex", 15)] {
        assert_eq!(against[change]["requests"], count);
        assert_eq!(column(list(&against[change]["most"]), "client"), [client]);
    }
    for (flags, code) in [
        ("--fail-above 28%", 0),
        ("--fail-above 27.9%", 1),
        ("--policy new.yaml --against weir.yaml --fail-above 3%", 0),
        ("--policy new.yaml --against weir.yaml --fail-above 1%", 1),
        ("--fail-above 0.5", 2),
    ] {
        assert_eq!(desk.run(&format!("replay log {flags}")).code, code, "{flags}");
    }
}

#[test]
fn shadow_and_pace_are_told_from_refusals() {
    let report = desk(&format!("{POLICY}shadow: true\nenforce_for: [initech]")).json("replay log");
    assert_eq!([&report["limited"], &report["shadow"]], [8, 20]);

    let desk = Desk::new("limits: { slow: { pace: 1/s, queue: 2 } }");
    desk.write("log", calls(r#""tenant":"a""#, 5, 0, 0));
    let report = desk.json("replay log");
    assert_eq!(["limited", "delayed", "longest_delay_ms"].map(|it| &report[it]), [2, 2, 2000]);
}

#[test]
fn limits_that_the_log_cannot_exercise_are_named() {
    let report = desk(
        "endpoints: { page: '/{page}', admin: /admin/** }
limits:
  jobs: { concurrent: 1 }
  tokens: { rate: 1/min, meter: tokens }
  each-user: { rate: 99/min, per: [user] }
  each-page: { rate: 99/min, per: [page] }
  admin: { rate: 1/min, endpoint: admin }
  monthly: { quota: 999/month }",
    )
    .json("replay log");
    let reasons = column(list(&report["unexercised"]), "reason");
    let expected = ["leases", "--meter tokens=", "--field user=", "no call met", "1 month"];
    assert_eq!(reasons.len(), expected.len(), "{reasons:?}");
    assert!(
        reasons.iter().zip(expected).all(|(reason, part)| reason.contains(part)),
        "{reasons:?}"
    );
}

#[test]
fn the_directory_gives_keys_their_tenants_and_overrides() {
    let desk = Desk::new(POLICY);
    desk.write("log", calls(r#""api_key":"Bearer k-1","ip":"192.0.2.1""#, 30, 1, 0));
    assert!(desk.json("replay log")["notes"][0].as_str().unwrap().contains("--tenants"));
    desk.write("tenants.csv", "tenant,tier,keys,limits\numbrella,pro,k-1,minute=25/min");
    let report = desk.json("replay log --tenants tenants.csv");
    assert_eq!(column(list(&report["worst_hit"]), "client"), ["umbrella"]);
    assert_eq!([&report["limited"], &report["limits"][0]["limited"]], [5, 5]);
}

#[test]
fn behind_a_trusted_proxy_the_client_is_the_hop_before_it() {
    let desk = Desk::new("");
    desk.write("log", calls(r#""ip":"10.0.0.1","x_forwarded_for":"1.1.1.1, 192.0.2.1""#, 1, 0, 0));
    assert_eq!(desk.decisions("log")[0]["client"], "10.0.0.1");
    assert_eq!(desk.decisions("log --trusted-proxies 10.0.0.0/8")[0]["client"], "192.0.2.1");
}

#[test]
fn names_stay_text_and_keys_show_nowhere() {
    let desk = Desk::new("unknown_keys: default_tier\nlimits: { minute: 1/min }");
    let name = r#""tenant":"<img src=x>\u001b[2J\n\u2028deny: 1","tier":"<b>: #\"""#;
    let key = r#""api_key":"sk-live-42secret","path":"/keys/sk-live-42secret?k=sk-live-42secret""#;
    let quiet: String =
        (0..20).map(|it| calls(&format!(r#""api_key":"k{it}""#), 1, 0, 0)).collect();
    desk.write("log", [calls(name, 200, 1, 0), calls(key, 200, 1, 0), quiet].concat());
    for command in ["replay --decisions decisions.jsonl", "suggest"] {
        let ran = desk.run(&format!("{command} log --html report.html"));
        let (page, json) = (desk.read("report.html"), desk.json(&format!("{command} log")));
        assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img"), "{command}");
        assert!(!page.contains("<script") && !page.contains("<link") && !page.contains("url("));
        for said in [ran.out, ran.err, page, json.to_string(), desk.read("decisions.jsonl")] {
            assert!(!said.contains("42secret") && !said.contains('\u{1b}'), "{command}: {said}");
        }
    }
    desk.write("suggested.yaml", desk.run("suggest log").out);
    assert_eq!(desk.run("validate suggested.yaml").code, 0);
}

#[test]
fn a_limit_with_count_goes_by_the_statuses_in_the_log() {
    let desk = Desk::new(
        "limits: { guesses: { rate: 2/min, count: { status: 401 } } }
shared: { network: { rate: 99/min, per: [remote_address/24] } }",
    );
    let statuses = ["200", "200", "200", "401", "200", "499", "200"];
    let formats = [
        r#"192.0.2.1 - - [10/Mar/2027:12:00:00 +0000] "POST /login HTTP/1.1" STATUS 5"#,
        r#"[2027-03-10T12:00:00Z] "POST / HTTP/2" STATUS - 0 5 3 2 "192.0.2.1" "x" "id" "host" "-""#,
        r#"{"ts":1804680000,"ip":"192.0.2.1","response":{"status":STATUS}}"#,
        r#"{"ts":1804680000,"ip":"192.0.2.1","status":"info","status_code":"STATUS Words"}"#,
    ];
    let results = |arguments| column(&desk.decisions(arguments), "result").join(" ");
    let expected = "allowed ".repeat(6) + "limited";
    for format in formats {
        desk.write("a.log", statuses.map(|status| format.replace("STATUS", status)).join("\n"));
        assert_eq!(results("a.log"), expected, "{format}");
    }
    let report = desk.json("replay a.log");
    assert_eq!(report["limits"][0]["peaks"]["max"], 3, "{report}");
    assert!(!report.to_string().contains("the log has no"), "{report}");

    let rows = statuses.map(|status| format!("1804680000,192.0.2.1,failed,{status}"));
    desk.write("a.csv", format!("time,ip,status,answer\n{}", rows.join("\n")));
    assert!(desk.run("replay a.csv").out.contains("the log has no status for 7 calls"));
    assert_eq!(results("--status-field answer a.csv"), expected);
}
