//! `weir diff`.

use weir::compat::changes;

use super::{folder_with, parse};
use crate::cli::{run, run_json};

const OLD: &str = "domain: api
default_tier: free
tiers:
  free: { minute: 60/min, daily: { quota: 1000/day } }
  pro: { minute: 600/min }
  legacy: unlimited
tenants: { acme: { tier: pro, keys: [hush-1] } }";

const NEW: &str = "domain: api
timezone: Europe/Berlin
default_tier: free
tiers:
  free: { minute: 90/min }
  pro: { minute: { rate: 600/min, burst: 900 } }
tenants: { acme: { tier: pro, keys: [hush-2] } }
deny: { addresses: [203.0.113.7] }";

#[test]
fn it_speaks_in_sentences_marks_losses_and_shows_no_key() {
    let folder = folder_with(&[("old.yaml", OLD), ("new.yaml", NEW)]);
    let diff = |flags: &str| run(folder.path(), &format!("diff old.yaml {flags}"));
    let (code, said) = diff("new.yaml");
    let lines: Vec<&str> = said.lines().filter(|line| !line.contains("API key")).take(8).collect();
    assert_eq!(
        lines,
        [
            "  `timezone` (api) changed from UTC to Europe/Berlin",
            "! tier legacy (api) removed; this drops any tenant's place in the tier, and any block of it",
            "  203.0.113.7/32 in `deny.addresses` (api) added",
            "! limit daily (api, tier free) removed; it was a quota of 1000 per day; this drops any override of daily",
            "  limit minute (api, tier free) changed from 60 in any minute to 90 in any minute",
            "! limit minute (api, tier pro) changed from 600 in any minute to 600 per minute with bursts to 900; its count starts afresh",
            "",
            "8 changes, with 3 marked ! for what they lose.",
        ]
    );
    assert!(code == 0 && said.contains("weir exceptions") && !said.contains("hush"), "{said}");
    assert_eq!(diff("new.yaml --fail-on loss").0, 1);
    assert_eq!(diff("old.yaml --fail-on change"), (0, "Nothing changes.\n".into()));
    assert_eq!(diff("gone.yaml").0, 2);
}

#[test]
fn an_export_tells_whose_overrides_and_tiers_are_dropped() {
    let tenants = r#"{"tenant":"a","tier":"free","limits":{"daily":"5000/day","minute":"70/min"}}
{"tenant":"b","tier":"free","limits":{"daily":"9000/day","minute":"100/min"}}
{"tenant":"c","tier":"legacy"}"#;
    let folder = folder_with(&[("old.yaml", OLD), ("new.yaml", NEW), ("tenants.jsonl", tenants)]);
    assert_eq!(
        run_json(folder.path(), "diff old.yaml new.yaml --tenants tenants.jsonl")["dropped"],
        serde_json::json!([
            "the tier legacy of 1 tenant, since the tier is gone",
            "the override of daily for a and 1 other, since the policy no longer has that limit",
            "the override of minute for a, since the policy now gives more",
        ])
    );
}

#[test]
fn an_export_tells_whose_credits_are_set_aside() {
    let policy = |meter: &str| format!("domain: api\nlimits: {{ pack: {{ balance: {meter} }} }}");
    let tenants = r#"{"tenant":"a","opening_balances":{"pack":"5"}}"#;
    let folder = folder_with(&[("a.yaml", &policy("x")), ("b.yaml", &policy("y")), ("t", tenants)]);
    let (code, said) = run(folder.path(), "diff a.yaml b.yaml --tenants t --fail-on loss");
    assert!(code == 1 && said.contains("! the credits to pack of 1 tenant"), "{said}");
}

#[test]
fn a_change_is_marked_only_if_it_loses_something() {
    const TIERS: &str = "tiers: { s: { a: 1/min }, t: { a: 1/hour }, u: { a: 2/min }, v: }";
    let in_tier = |tier| format!("default_tier: s\n{TIERS}\ntenants: {{ x: {{ tier: {tier} }} }}");
    let by_default = |tier| format!("default_tier: {tier}\n{TIERS}");
    let own =
        |size| format!("limits: {{ a: 1/min }}\ntenants: {{ x: {{ limits: {{ a: {size} }} }} }}");
    let pattern = |more| format!("descriptors: [{{ key: k, value: 'a*', {more} }}]");
    let plain = "limits: { a: 1/min }";
    for (old, new, expected) in [
        (plain, "limits: { a: 2/min }", ""),
        (plain, "limits: { a: 1/hour }", "afresh"),
        (plain, "limits: { a: { rate: 1/min, per: user } }", "afresh"),
        (plain, "limits: { a: { concurrent: 1 } }", "afresh drops"),
        (plain, "shared: { a: 1/min }", "afresh drops"),
        (plain, "limits: { b: 1/min }", "afresh drops"),
        (plain, "limits: { b: { rate: 1/min, formerly: a } }", ""),
        ("limits: { b: { rate: 1/min, formerly: a } }", "limits: { b: 1/min }", "afresh drops"),
        (plain, "default_tier: s\ntiers: { s: { a: 1/min }, t: { a: 9/min } }", ""),
        (plain, "default_tier: s\ntiers: { s: { a: 1/min }, t: }", "drops"),
        (plain, &own("5/min"), ""),
        (plain, &own("5/day"), "afresh"),
        (&own("5/day"), plain, "afresh"),
        (&own("5/min"), &own("unlimited"), ""),
        (&in_tier("s"), &in_tier("u"), ""),
        (&in_tier("s"), &in_tier("t"), "afresh"),
        (&in_tier("s"), &in_tier("v"), "drops"),
        (&by_default("s"), &by_default("t"), "afresh"),
        ("limits: { a: { balance: x } }", "limits: { a: { balance: y } }", "afresh drops"),
        ("limits: { a: { balance: x } }", "limits: { b: { balance: x, formerly: a } }", ""),
        ("", "history: { days: 7 }", "afresh"),
        ("", "history: { days: 400 }", ""),
        ("endpoints: { e: /e }", "", "drops"),
        (plain, "descriptors: []", "afresh drops"),
        (&pattern(""), &pattern("share_threshold: true"), "afresh"),
    ] {
        let [old, new] = [old, new].map(|text| format!("domain: api\n{text}"));
        let found = changes(&parse(&old), &parse(&new));
        let marks = [
            found.iter().any(|change| change.loses_usage).then_some("afresh"),
            found.iter().any(|change| change.drops.is_some()).then_some("drops"),
        ];
        assert!(!found.is_empty(), "{old}\n{new}");
        assert_eq!(
            itertools::join(marks.iter().flatten(), " "),
            expected,
            "{old}\n{new}\n{found:#?}"
        );
    }
}

#[test]
fn what_only_follows_from_another_change_is_not_told() {
    let policy = |first: &str, size: u32| {
        parse(&format!(
            "domain: api\nendpoints: {{ {first} b: /b, c: /c }}\n\
             limits: {{ x: {{ rate: 9/s, endpoint: c, cost: {{ b: 2 }} }}, y: {size}/s }}\n\
             tenants: {{ acme: {{ limits: {{ y: unlimited }} }} }}"
        ))
    };
    let found = changes(&policy("", 1), &policy("a: /a,", 2));
    assert_eq!(
        found.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "endpoint a (api) added: \"/a\"",
            "limit y (api, limits) changed from 1 in any second to 2 in any second"
        ]
    );
}

#[test]
fn it_marks_the_edits_that_put_calls_on_other_counters() {
    let old = "domain: api
endpoints: { page: '/p/{page}' }
limits: { pages: { quota: 9/day, per: [page] }, teams: { quota: 9/day, per: [team] } }
tenants: { acme: { keys: [{ key: hush, attributes: { team: web } }] } }";
    for (was, is, effect) in [
        ("acme:", "acme-inc:", "no longer get acme's usage"),
        ("team: web", "team: app", "count for another team"),
        ("{page}", "{id}", "the counts for each page start afresh"),
        ("per: [team]", "per: [user]", "this drops any override of teams for a team"),
    ] {
        let folder = folder_with(&[("old.yaml", old), ("new.yaml", &old.replace(was, is))]);
        let (code, said) = run(folder.path(), "diff old.yaml new.yaml --fail-on loss");
        assert!(code == 1 && said.contains(effect), "{said}");
    }
}
