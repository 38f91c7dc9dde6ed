//! `weir test`.

use std::{fs, path::Path};

use super::folder_with;
use crate::cli::{run, run_json};

const POLICY: &str = "
domain: api
endpoints: { login: POST /login }
limits:
  guesses: { rate: 2/min, endpoint: login, count: { status: 401 } }
  tokens: { quota: 1000/day, meter: tokens }
  jobs: { concurrent: 1 }
  trial: { quota: 1/day, match: { user: tried }, shadow: true }
  writes: { pace: 1/min, queue: 3, match: { user: paced } }
default_tier: free
tiers: { free: { minute: 3/min }, pro: { minute: 9/min } }
tenants: { acme: { tier: pro, keys: [hush] } }
deny: { tenants: [bad] }
---
domain: edge
descriptors:
  - { key: user, rate_limit: { unit: minute, requests_per_unit: 2 } }
  - { key: trial, shadow_mode: true, rate_limit: { unit: minute, requests_per_unit: 0 } }
  - key: generic_key
    descriptors: [{ key: generic_key, rate_limit: { unit: hour, requests_per_unit: 5 } }]
";

fn test(cases: &str, flags: &str) -> (i32, String) {
    let folder = folder_with(&[("weir.yaml", POLICY), ("weir.test.yaml", cases)]);
    run(folder.path(), format!("test {flags}").trim())
}

/// Makes a case of each list of steps, on a line of its own.
fn cases<'a>(domain: &str, all: impl IntoIterator<Item = &'a str>) -> String {
    let case = |steps| format!("- {{ name: a case, domain: {domain}, steps: [{steps}] }}\n");
    all.into_iter().map(case).collect()
}

#[test]
fn the_examples_pass_and_meet_every_limit() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let of_guides = ["policy", "login", "kong/policy", "envoy/jwt/policy", "envoy/llm/policy"];
    for policy in
        of_guides.map(|name| format!("deploy/{name}.yaml")).iter().chain([&"config".into()])
    {
        let (code, said) = run(root, &format!("test --fail-untested --policy {policy}"));
        assert_eq!(code, 0, "{policy}: {said}");
    }
}

#[test]
fn init_writes_a_test_that_passes_and_never_over_one() {
    let folder = folder_with(&[("mine.test.yml", "mine")]);
    assert!(run(folder.path(), "init").1.starts_with("Wrote weir.yaml and weir.test.yaml."));
    assert_eq!(run(folder.path(), "test"), (0, "4 cases passed.\n".into()));
    assert!(run(folder.path(), "init mine.yml").1.starts_with("Wrote mine.yml. "));
    assert_eq!(fs::read_to_string(folder.path().join("mine.test.yml")).unwrap(), "mine");
}

#[test]
fn a_failure_names_the_case_its_line_and_the_usage_and_no_key() {
    let text = "\
- name: passes
  steps: [{ call: { tenant: acme }, times: 9, expect: allowed }]
- name: acme gets 20
  at: 2027-01-31T23:59:00+01:00
  steps:
    - { wait: 1s }
    - { call: { api_key: hush }, times: 20, every: 1s, expect: allowed }
";
    let expected = "\
weir.test.yaml:7: the case \"acme gets 20\" (line 3) failed.
  Call 10 of 20 was refused by `minute`, but the step expects it to be allowed.
  At 2027-01-31T22:59:10Z, it met these limits:
    minute  9 of 9 used; 9 in any minute (from tier pro)
    tokens  0 of 1000 used; a quota of 1000 tokens per day (from limits)
  In domain api, the client is acme, in tier pro.
  Its quotas follow UTC time.

1 case passed, and 1 failed.
";
    assert_eq!(test(text, ""), (1, expected.into()));
}

#[test]
fn a_failure_tells_of_a_cooldown_that_the_usage_does_not_show() {
    let policy = "domain: api\nlimits: { a: { rate: 1/s, cooldown: 1hour } }";
    let steps = "{ call: {}, expect: allowed }, { call: {}, expect: refused }, { wait: 1min }, \
                 { call: {}, expect: allowed }";
    let folder = folder_with(&[("weir.yaml", policy), ("weir.test.yaml", &cases("api", [steps]))]);
    let (_, said) = run(folder.path(), "test");
    assert!(said.contains("used, and the client is cooling down"), "{said}");
}

#[test]
fn a_step_can_say_all_that_a_call_can() {
    let native = [
        "{ call: { tenant: a }, hits: 3, expect: allowed }, { call: { tenant: a }, hits: 0, expect: refused }, \
         { report: { tenant: a }, refund: 2, remaining: { minute: 2 } }",
        "{ call: { tenant: a }, hits: 4, expect: refused, by: Minute, retry_after: never }",
        "{ call: { tenant: a }, meters: { tokens: 600 }, lease: x, expect: allowed, remaining: { tokens: 400 } }, \
         { report: { tenant: a }, lease: x, spent: { tokens: 100 }, remaining: { tokens: 900 } }, \
         { report: { tenant: a }, refund: { tokens: 50 }, remaining: 950 }",
        "{ call: { tenant: a }, meters: { tokens: 600 }, spent: { tokens: 10 }, times: 3, expect: allowed, \
           remaining: { tokens: 970, jobs: 1 } }",
        "{ call: { tenant: a }, lease: x, expect: allowed }, { wait: 9min }, \
         { call: { tenant: a }, lease: x, hits: 0, expect: allowed }, { wait: 9min }, \
         { call: { tenant: a }, lease: y, expect: refused, by: jobs }",
        "{ call: { tenant: a, endpoint: login }, lease: x, expect: allowed, remaining: { guesses: 1 } }, \
         { report: { tenant: a }, release: x, status: 200, remaining: { guesses: 2 } }",
        "{ call: { tenant: bad }, expect: refused, by: deny }",
        "{ call: { tenant: [a, b] }, expect: refused, by: conflicting-identity }",
        "{ call: { tenant: 't-{n}' }, times: 5, expect: allowed, remaining: 2 }",
        "{ call: { user: tried }, expect: allowed }, { call: { user: tried }, expect: shadow, by: trial }",
        // This would take two minutes if the calls were really held.
        "{ call: { user: paced }, times: 3, expect: allowed, delay: 2min }",
        "{ descriptors: [{ tenant: a, tier: gone }, { entries: { meter: tokens }, hits: 7 }], expect: allowed, \
           remaining: { minute: 2, tokens: 993 } }",
        "{ at: 2199-12-30T23:59:59Z }, { call: {}, meters: { tokens: 1k }, expect: allowed }, \
         { call: {}, expect: refused, retry_after: 1s }, { wait: 1s }, { call: {}, expect: allowed }",
    ];
    let with_descriptors = [
        "{ call: { user: a }, times: 2, expect: allowed }, { wait: 15s }, \
         { call: { user: a }, expect: refused, by: user, retry_after: 45s }, \
         { descriptors: [{ entries: { user: a }, refund: true }], remaining: 1 }",
        "{ descriptors: [{ user: a }, { trial: a }], hits: 2, expect: shadow, by: trial, remaining: { user: 0 } }",
        "{ descriptors: [{ entries: [generic_key: a, generic_key: b] }], expect: allowed, remaining: 4 }",
        "{ descriptors: [{ entries: { user: a }, limit: 1/10s, hits: 2 }], expect: refused, by: override, \
           retry_after: 10s }",
    ];
    let text = cases("api", native) + &cases("edge", with_descriptors);
    assert_eq!(test(&text, ""), (0, "17 cases passed.\n".into()));
}

#[test]
fn a_case_gives_credits_and_counts_in_dollars() {
    let policy = "domain: api
meters: { usd: { symbol: $, by: model, prices: { 'large-*': { output: 75/1M } } } }
limits:
  credits: { balance: usd }
  budget: { quota: $1/month, meter: usd, soft: true }";
    let text = "\
- name: credits last until they are spent
  steps:
    - { call: &large { tenant: a, model: large-1 }, expect: refused, by: credits, retry_after: never }
    - { credit: &credit { tenant: a, limit: credits, amount: $2 } }
    - { call: { tenant: a, model: small }, expect: refused, by: no-price }
    - { call: *large, spent: { output: 20k }, expect: allowed, remaining: { credits: $0.50 }, used: { budget: $1.50 } }
    - { credit: *credit }
    - { report: *large, spent: { usd: $0.25 }, remaining: { credits: $2.25 } }
- name: the next case has none
  steps: [{ call: *large, expect: allowed }]
";
    let folder = folder_with(&[("weir.yaml", policy), ("weir.test.yaml", text)]);
    let (_, said) = run(folder.path(), "test");
    assert!(
        said.contains("$0 of $1 used") && said.ends_with("1 case passed, and 1 failed.\n"),
        "{said}"
    );

    fs::write(folder.path().join("weir.test.yaml"), text.replace("$2 ", "2 ")).unwrap();
    let (code, said) = run(folder.path(), "test");
    assert!(code == 1 && said.contains("weir.test.yaml:4: `2` has no currency"), "{said}");
}

#[test]
fn each_expectation_can_fail() {
    let failing = [
        ("{ call: {}, expect: refused }", "was allowed, but the step expects it to be refused"),
        ("{ call: {}, times: 4, expect: refused }", "Call 1 of 4 was allowed"),
        ("{ call: {}, hits: 4, expect: refused, by: jobs }", "it to be refused by `jobs`"),
        ("{ call: {}, hits: 4, expect: shadow }", "it to be refused in shadow"),
        ("{ call: { user: tried }, times: 2, expect: allowed }", "refused in shadow by `trial`"),
        ("{ call: {}, expect: allowed, remaining: 1 }", "ended with 2 of `minute` left"),
        ("{ call: {}, expect: allowed, remaining: { guesses: 2 } }", "did not meet `guesses`"),
        ("{ call: { tenant: bad }, expect: refused, remaining: 0 }", "met no limit"),
        ("{ call: {}, hits: 4, expect: refused, retry_after: 1s..1day }", "`retry_after` of never"),
        ("{ call: { user: paced }, times: 2, expect: allowed, delay: 0 }", "`delay` of 1 minute"),
        ("{ report: {}, spent: { tokens: 1 }, remaining: 1k }", "999 of `tokens` left"),
        ("{ call: {}, expect: allowed, used: 2 }", "1 of `minute` used"),
        ("{ call: {}, expect: allowed, remaining: two }", "`two` is not a whole number"),
    ];
    let text = cases("api", failing.map(|(steps, _)| steps));
    let folder = folder_with(&[("weir.yaml", POLICY), ("weir.test.yaml", &text)]);
    let results = run_json(folder.path(), "test");
    for (index, (_, cause)) in failing.iter().enumerate() {
        let failure = &results["failures"][index];
        assert_eq!(failure["line"], index + 1);
        assert!(failure["cause"].as_str().unwrap().contains(cause), "{failure}");
    }
}

#[test]
fn a_case_that_tests_nothing_or_has_a_slip_is_an_error() {
    let slips = [
        ("", "has no `steps`"),
        ("{ call: {} }", "has no `expect`"),
        ("{ call: {}, expect: }", "found nothing"),
        ("{ call: {}, expct: allowed }", "unknown key `expct`"),
        ("{ call: {}, expect: alowed }", "unknown verdict"),
        ("{ expect: allowed }", "must do one thing"),
        ("{ wait: 1s }", "expects nothing"),
        ("{ call: {}, expect: allowed }, { report: {}, release: a }", "expects nothing"),
        ("{ wait: 1s, expect: allowed }", "has no other key"),
        ("{ at: 2026-01-01T00:00:00Z }", "already at 2027-01-01T00:00:00Z"),
        ("{ at: 2028-01-01 }", "offset from UTC"),
        ("{ call: {}, times: 0, expect: refused }", "cannot make 0 calls"),
        ("{ call: {}, times: 1M, every: 1day, expect: allowed }", "out of range"),
        ("{ call: {}, expect: allowed, by: minute }", "`by` goes with `expect: refused`"),
        ("{ call: {}, expect: refused, by: minuet }", "unknown limit `minuet`"),
        ("{ call: {}, expect: allowed, remaining: {} }", "names no limit"),
        ("{ call: { tennant: a }, expect: allowed }", "unknown attribute `tennant`"),
        ("{ call: { times: 60 }, expect: allowed }", "`times` is not an attribute"),
        ("{ call: { tokens: 9 }, expect: allowed }", "`tokens` is a meter"),
        ("{ call: { path: /login }, expect: allowed }", "misses the endpoint `login`"),
        ("{ call: { tier: por }, expect: allowed }", "unknown tier `por`"),
        ("{ call: {}, spent: { token: 1 }, expect: allowed }", "unknown meter `token`"),
        ("{ call: {}, release: a, expect: allowed }", "does not go with `call`"),
        ("{ report: {}, release: a, expect: allowed }", "never refused"),
        ("{ descriptors: [{ release: a }], expect: allowed }", "never refused"),
        ("{ descriptors: [], expect: allowed }", "must not be empty"),
    ];
    let (code, said) = test(&cases("api", slips.map(|(steps, _)| steps)), "");
    let problems: Vec<&str> = said.lines().filter(|line| !line.starts_with("  help")).collect();
    assert_eq!((code, problems.len()), (1, slips.len()), "{said}");
    for (line, (problem, (_, cause))) in (1..).zip(problems.iter().zip(slips)) {
        assert!(
            problem.contains(&format!("weir.test.yaml:{line}: ")) && problem.contains(cause),
            "{problem}"
        );
    }

    for (text, cause) in [
        ("", "holds no case"),
        ("# to do\n[]", "holds no case"),
        (&*cases("apo", ["{ call: {}, expect: allowed }"]), "unknown domain `apo`"),
        ("domain: api\nlimits: {}", "unknown key `limits`"),
    ] {
        let (code, said) = test(text, "");
        assert!(code == 1 && said.contains(cause), "{said}");
    }
    let folder = folder_with(&[("weir.yaml", POLICY)]);
    for command in ["test", "test --policy .", "test gone.test.yaml"] {
        let (code, said) = run(folder.path(), command);
        assert!(code == 1 && said.contains("there are no tests here"), "{said}");
    }
}

#[test]
fn the_limits_that_no_case_meets_are_listed() {
    let text =
        cases("api", ["{ call: { tenant: a, user: [tried, paced] }, lease: a, expect: allowed }"])
            + &cases("edge", ["{ descriptors: [{ user: a }, { trial: a }], expect: shadow }"]);
    let expected = "\
2 cases passed.
No case meets 3 limits:
  guesses (api, limits)
  minute (api, tier pro)
  generic_key.generic_key (edge, descriptors)
";
    assert_eq!(test(&text, "--untested"), (0, expected.into()));
    assert_eq!(test(&text, "--fail-untested"), (1, expected.into()));
}
