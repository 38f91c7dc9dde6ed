//! Policies as people really write and save them.

use std::{fs, os::unix::fs::symlink, path::Path};

use weir::{
    compat::{Policy, changes},
    policy::{Domain, Problem},
};

fn problems(text: &str) -> Vec<Problem> {
    Policy::parse(Path::new("weir.yaml"), text, &Default::default())
        .err()
        .unwrap_or_else(|| panic!("no problem in:\n{text}"))
        .0
}

#[test]
fn a_mistake_has_its_line_cause_and_suggestion() {
    const HEAD: &str = "domain: api\nendpoints: { login: /login }\n";
    for (text, line, cause, suggestion) in [
        ("limts: {}", 3, "unknown key `limts`", "did you mean `limits`?"),
        ("limits:\n  a: { rat: 5/s }", 4, "unknown key `rat`", "did you mean `rate`?"),
        ("limits:\n  a: 5/minuet", 4, "unknown unit `minuet`", "did you mean `minute`?"),
        ("limits:\n  a: 5", 4, "`5` is not a rate", "like `60/min`"),
        ("limits:\n  a:", 4, "found nothing", "minute: 60/min"),
        ("history: never", 3, "unknown choice `never`", "false"),
        ("history:\n  days: 0", 4, "not a number of days", "`history: false`"),
        ("history:\n  by: [model, Day]", 4, "`day` is a column", "attributes of calls"),
        ("history:\n  by: model, project", 4, "not the name of one", "`[user, project]`"),
        ("history: { by: [a, b, c, d, e] }", 3, "at most 4 attributes", "keep those"),
        ("limits: [5/s]", 3, "found a list", "minute: 60/min"),
        ("limits:\n  a: 5/month", 4, "fixed length", "`{ quota: 5/month }`"),
        ("limits:\n  a: { quota: 5/10ms }", 4, "shorter than a second", "`rate`"),
        ("limits:\n  a: { rate: 5/s, quota: 5/day }", 4, "both `rate` and `quota`", "two limits"),
        ("limits:\n  a: { quota: 5/day, burst: 5 }", 4, "has no `burst`", "remove `burst`"),
        ("limits:\n  a: { rate: 5/s, burst: 0 }", 4, "burst of 0", "1 or more"),
        ("limits:\n  a: { burst: 5 }", 4, "has no size", "rate: 60/min"),
        ("limits:\n  a: 5/s\n  a: 6/s", 5, "duplicate", "keep one"),
        ("limits:\n  a: 5/s\n  A: 6/s", 5, "defined twice", "another name"),
        ("limits:\n  deny: 5/s", 4, "Weir uses itself", "another name"),
        ("limits: { a: 5/s }\nshared: { a: 9/s }", 3, "also a shared limit", "another name"),
        (
            "limits:\n  a:\n    rate: 5/s\n    endpoint: logn",
            6,
            "unknown endpoint `logn`",
            "`login`",
        ),
        (
            "limits:\n  a: { rate: 5/s, except: { endpoint: logn } }",
            4,
            "unknown endpoint",
            "`login`",
        ),
        ("limits:\n  a: { rate: 5/s, match: { tier: pro } }", 4, "unknown tier `pro`", "define it"),
        ("limits:\n  a: { rate: 5/s, match: { plan: [] } }", 4, "no value to match", "\"*\""),
        ("tiers:\n  free: {}", 4, "no `default_tier`", "`default_tier: free`"),
        ("default_tier: fre\ntiers: { free: {} }", 3, "unknown tier `fre`", "`free`"),
        ("default_tier: a\ntiers:\n  a: 5/s", 5, "found a single value", "minute: 60/min"),
        (
            "limits: { minute: 5/s }\ntenants:\n  t: { limits: { minut: unlimited } }",
            5,
            "unknown limit",
            "`minute`",
        ),
        (
            "tenants:\n  a: { keys: [k] }\n  b: { keys: [k] }",
            5,
            "already one of tenant `a`'s",
            "once",
        ),
        ("tenants:\n  a: { keys: ['sha256:abc'] }", 4, "64 hex digits", "sha256sum"),
        (
            "tenants:\n  a: { keys: [{ key: k, attributes: { tier: x } }] }",
            4,
            "may not set `tier`",
            "another name",
        ),
        (
            "limits:\n  a: { pace: 5/s, concurrent: 5 }",
            4,
            "both `pace` and `concurrent`",
            "two limits",
        ),
        ("limits:\n  a: { rate: 5/s, queue: 5 }", 4, "a `rate` has no `queue`", "goes with `pace`"),
        ("limits:\n  a: { pace: 5/s, burst: 5 }", 4, "a `pace` has no `burst`", "goes with `rate`"),
        ("limits:\n  a: { rate: 5/s, lease: 5s }", 4, "has no `lease`", "goes with `concurrent`"),
        ("limits:\n  a: { concurrent: 5/s }", 4, "not a whole number", "digits"),
        ("limits:\n  a: { concurrent: 5, lease: 10ms }", 4, "shorter than a second", "lease: 30s"),
        ("limits:\n  a: { concurrent: 5, meter: t }", 4, "has no `meter`", "remove `meter`"),
        (
            "limits:\n  a: { concurrent: 5, cost: { login: 2 } }",
            4,
            "has no `cost`",
            "remove `cost`",
        ),
        (
            "limits:\n  a: { rate: 5/s, meter: t, cost: { login: 2 } }",
            4,
            "has a `meter`",
            "remove one",
        ),
        (
            "limits:\n  a: { rate: 5/s, cost: { login: -2 } }",
            4,
            "`-2` is not a whole number",
            "digits",
        ),
        (
            "limits:\n  a: { rate: 5/s, cost: { login: 6 } }",
            4,
            "can never fit in 5",
            "lower its `cost`",
        ),
        ("limits:\n  a: { rate: 5/s, cost: 2 }", 4, "found a single value", "cost: { export: 10 }"),
        ("limits:\n  a: { rate: 5/s, meter: my tokens }", 4, "cannot name a meter", "input-tokens"),
        ("limits:\n  a: { rate: 5/s, cooldown: [1s,2s,3s,4s,5s,6s,7s] }", 4, "at most 6", "remove"),
        ("limits:\n  a: { rate: 5/s, cooldown: [0s, 1min] }", 4, "`0s`", ""),
        ("limits:\n  a: { rate: 5/s, notify: [80] }", 4, "`80` is not a threshold", "80%"),
        ("limits:\n  a: { rate: 5/s, notify: 0% }", 4, "`0%` is not a threshold", "1%"),
        ("limits:\n  a: { balance: tokens, notify: 80% }", 4, "when it is empty", "remove"),
        ("limits:\n  a: { concurrent: 5, notify: 80% }", 4, "can have `notify`", "remove"),
        ("limits:\n  a: { rate: 5/s, per: Request_ID }", 4, "names one request", "another name"),
        ("limits:\n  a: { rate: 5/s, cooldown: 30 }", 4, "`30` is not a period", "`10s`"),
        ("limits:\n  a: { rate: 5/s, cooldown: 1month }", 4, "no fixed length", "30days"),
        ("limits:\n  a: { rate: 5/s, scope: globl }", 4, "`globl`", "global"),
        ("limits:\n  a: { rate: 5/s, priority: { user: a } }", 4, "only a `shared`", "move it"),
        ("limits:\n  a: { rate: 5/s, adapt: { errors: 5% } }", 4, "only a `shared`", "move it"),
        (
            "shared:\n  a: { rate: 5/s, priority: { user: [a, [b, a]] } }",
            4,
            "two classes",
            "in one",
        ),
        ("shared:\n  a: { rate: 5/s, priority: { a: x, b: y } }", 4, "one attribute", "tier"),
        ("shared:\n  a: { rate: 5/s, adapt: { floor: 20% } }", 4, "no target", "`latency`"),
        ("shared:\n  a: { rate: 5/s, adapt: { errors: 0.05 } }", 4, "not a percentage", "`5%`"),
        ("shared:\n  a: { quota: 5/day, adapt: { errors: 5% } }", 4, "only a `rate`", "remove"),
        ("shared:\n  a: { rate: 5/s, fair: true, scope: global }", 4, "by itself", "`scope`"),
        ("limits:\n  a: { rate: 5/s, fair: true }", 4, "only a `shared` limit", "move it"),
        (
            "shared:\n  a: { pace: 5/s, fair: true }",
            4,
            "only a `rate` or a `quota`",
            "remove `fair`",
        ),
        (
            "default_tier: t\ntiers: { t: }\nshared: { a: { rate: 5/s, weight: { t: 2 } } }",
            5,
            "for a fair pool",
            "fair: true",
        ),
        (
            "default_tier: t\ntiers: { t: }\nshared: { a: { rate: 5/s, fair: on, weight: { t: 0 } } }",
            5,
            "out of range",
            "1 to",
        ),
        ("limits:\n  a: { rate: 5/s, count: 401 }", 4, "found a single value", "{ status: [401"),
        ("limits:\n  a: { rate: 5/s, count: { status: [] } }", 4, "is empty", "{ status: [401"),
        ("limits:\n  a: { rate: 5/s, count: { status: 41 } }", 4, "not an HTTP status", "`5xx`"),
        ("limits:\n  a: { pace: 5/s, count: { status: 401 } }", 4, "or a `quota`", "`count`"),
        ("limits:\n  a: { rate: 5/s, meter: m, count: { status: 401 } }", 4, "`meter`", "one of"),
        ("limits:\n  a: { rate: 5/s, headers: [ietf, ietf-12] }", 4, "two versions", "keep one"),
        ("forward_auth: { attributes: { path: X-Path } }", 3, "is fixed", "remove it"),
        ("forward_auth: { attributes: { release: X-Done } }", 3, "needs a report", "remove it"),
        ("forward_auth: { hits: 'X-Cost:' }", 3, "not the name of a header", "`X-Org`"),
        ("forward_auth: { tenant: X-Org }", 3, "unknown key `tenant`", "attributes"),
        ("limits:\n  a: { quota: $100/month }", 4, "`$100` is money", "symbol: $"),
        ("limits:\n  a: { quota: 100 EUR/month }", 4, "`100 EUR` is money", "symbol: $"),
        ("limits:\n  a: 2m/min", 4, "`2m` is not a whole number", "`M` for millions"),
        ("limits:\n  a: 10MB/s", 4, "`10MB` is not a whole number", "under `meter`"),
        ("limits:\n  a: 0.5/s", 4, "`0.5` is not a whole number", "a longer period"),
        ("tenants:\n  a: { plan: pro }", 4, "unknown key `plan`", "tier, keys, limits"),
        ("shared:\n  a: { rate: 5/s, per: [remote_address/48] }", 4, "size of network", "/24/56"),
        ("shared:\n  a: { rate: 5/s, match: { remote_address/24: x } }", 4, "only `per`", ".0/24"),
        ("limits:\n  a: { rate: 5/s, per: 'user, team' }", 4, "one attribute", "[user, project]"),
        ("limits:\n  a: { rate: 5/s, match: { method: GET|PUT } }", 4, "one method", "[GET, POST]"),
        ("limits:\n  a: { rate: 5/s, formerly: A }", 4, "own name", "had before"),
        ("limits:\n  a: 5/s\n  b: { rate: 5/s, formerly: a }", 5, "still names", "to `b`"),
        ("limits:\n  b: { rate: 5/s, formerly: a }\n  a: 5/s", 5, "former name", "write `b`"),
        (
            "limits: { b: { rate: 5/s, formerly: a } }\ntenants: { t: { limits: { b: { formerly: c } } } }",
            4,
            "begun as `a`",
            "one place",
        ),
        ("enforce_for: [acme]", 3, "exceptions to `shadow: true`", "add `shadow: true`"),
        ("shadow: ture", 3, "unknown choice", "did you mean `true`?"),
        ("timezone: New York", 3, "unknown time zone", "did you mean `America/New_York`?"),
        ("timezone: UTC+2", 3, "unknown time zone", "Europe/Berlin"),
        ("cycle_day: 32", 3, "not a day of the month", "1 to 31"),
        (
            "limits:\n  a: { rate: 5/s, per: release }",
            4,
            "tells Weir what a call does",
            "another name",
        ),
        (
            "limits:\n  a: { rate: 5/s, match: { path: '/u/{id}' } }",
            4,
            "does not take",
            "define an endpoint",
        ),
        ("tenants:\n  a:\n    keys: one, two", 5, "has a space", "`[one, two]`"),
        ("deny: { addresses: [192.0.2.300] }", 3, "not an IP address", "192.0.2.0/24"),
        ("unknown_keys: free", 3, "unknown choice `free`", "anonymous, default_tier"),
        ("limits:\n\ta: 5/s", 4, "not valid YAML", "spaces, not tabs"),
        ("help:\u{a0}x\nlimits: {}", 3, "not valid YAML", "no-break spaces"),
        ("---\ndomain: API", 4, "is written `api` in weir.yaml:1", "the same way"),
    ] {
        let [problem] = &problems(&format!("{HEAD}{text}"))[..] else {
            panic!("several problems in:\n{text}")
        };
        assert_eq!(problem.line, Some(line), "{problem}");
        assert!(
            problem.cause.contains(cause) && problem.suggestion.contains(suggestion),
            "{problem}"
        );
    }
}

#[test]
fn what_probably_means_nothing_loads_with_a_warning() {
    for (text, cause) in [
        ("limits: { a: { rate: 5/s, per: user team } }", "one attribute"),
        ("deny: { tenants: ['trial-*'] }", "exact name"),
        ("shadow: true\nenforce_for: acme, globex", "exact name"),
        (
            "limits: { minute: 5/s }\ndefault_tier: t\ntiers: { t: { minut: unlimited } }",
            "no limit `minut`",
        ),
    ] {
        let text = format!("domain: api\n{text}");
        let policy = Policy::parse(Path::new("weir.yaml"), &text, &Default::default()).unwrap();
        assert!(matches!(&policy.warnings[..], [it] if it.cause.contains(cause)), "{text}");
    }
}

#[test]
fn a_folder_is_read_with_its_subfolders_but_not_the_hidden_ones() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for (file, domain) in [("a.yaml", "a"), ("team/b.yaml", "b"), ("..data/linked/c.yml", "c")] {
        fs::create_dir_all(at(file).parent().unwrap()).unwrap();
        fs::write(at(file), format!("domain: {domain}")).unwrap();
    }
    // A ConfigMap's subfolder is such a link. The other two are an editor's and a stray one.
    for (target, link) in [("..data/linked", "linked"), ("gone", ".#a.yaml"), ("gone", "notes")] {
        symlink(target, at(link)).unwrap();
    }
    let policy = Policy::load(folder.path(), &Default::default()).unwrap();
    let domains: Vec<&str> = policy.domains().iter().map(|domain| &**domain.name()).collect();
    assert_eq!(domains, ["a", "c", "b"]);

    symlink("gone", at("team/d.yaml")).unwrap();
    let problems = Policy::load(folder.path(), &Default::default()).unwrap_err();
    assert!(problems.to_string().contains("team/d.yaml: cannot read it"), "{problems}");
}

#[test]
fn patterns_that_could_never_match_are_refused() {
    for (pattern, cause) in [
        ("v1/login", "no path that starts with /"),
        ("GET,POST /a", "not one method and one path"),
        ("/a?b=c", "has a query"),
        ("/files/**.json", "two wildcards"),
        ("/files/{a}{b}", "two wildcards"),
        ("/files/{name.json", "not part of a `{name}`"),
        ("/orgs/org-{tier}", "set that attribute through the path"),
        ("/users/:id", "looks like a parameter"),
        ("/orgs/{tenant}", "set that attribute through the path"),
    ] {
        let problem = &problems(&format!("domain: api\nendpoints:\n  a: '{pattern}'"))[0];
        assert!(problem.cause.contains(cause), "{problem}");
    }
}

#[test]
fn on_store_failure_names_its_choices() {
    for text in ["on_store_failure: deni", "limits: { a: { rate: 1/s, on_store_failure: deni } }"] {
        let problem = &problems(&format!("domain: api\n{text}"))[0];
        assert!(problem.suggestion.contains("`deny`"), "{problem}");
    }
}

#[test]
fn all_mistakes_are_reported_at_once_and_none_shows_a_key() {
    let found = problems(
        "tenants:\n  a: { keys: [hush, hush, { key: k, hush: 1 }] }\nlimits: { a: 5/x }\nhelp: []",
    );
    assert_eq!(
        found.iter().map(|problem| problem.line.unwrap()).collect::<Vec<_>>(),
        [1, 2, 2, 3, 4]
    );
    let others = ["{ keys: one, hush }", "{ keys: { hush, hush } }"]
        .map(|tenant| problems(&format!("domain: api\ntenants: {{ a: {tenant} }}")));
    assert!(
        found
            .iter()
            .chain(others.iter().flatten())
            .all(|problem| !problem.to_string().contains("hush"))
    );
}

#[test]
fn an_empty_file_is_no_policy() {
    for text in ["", "\n\n", "# only a comment\n", "---\n"] {
        assert!(problems(text)[0].cause.contains("no policy"), "{text:?}");
    }
}

#[test]
fn names_stay_as_they_were_typed() {
    let text = "\u{feff}domain: 1.10 # é\ntenants: { 010: {}, 1e3: {}, true: {}, no: {}, 0x1F: {}, 1_000: {}, .inf: {} }";
    let policy = Policy::parse(Path::new("weir.yaml"), text, &Default::default()).unwrap();
    let mut names: Vec<&str> = policy
        .domain("1.10")
        .unwrap()
        .as_native()
        .unwrap()
        .tenants
        .keys()
        .map(|name| &**name)
        .collect();
    names.sort_unstable();
    assert_eq!(names, [".inf", "010", "0x1F", "1_000", "1e3", "no", "true"]);
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "domain: api\nlimits:\n  a: { rate: 60/min, burst: 1000, message: é }\n  b: { rate: 60/min, burst: 1000, message: é }\n";
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: &[u8]| {
        fs::write(folder.path().join("Policy.YML"), bytes).unwrap();
        Policy::load(folder.path(), &Default::default())
    };
    let expected = load(clean.as_bytes()).unwrap();
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("# Our limits\n\n---\n{}...\n", clean.replace('\n', "  \n\n")),
        clean
            .replace("domain", "Domain")
            .replace("rate: 60/min", "RATE: 60 per Minute")
            .replace("1000", "'1,000'"),
        clean.replace("1000", "1k"),
        "domain: api\nlimits:\n  a: &a { rate: 60/min, burst: 1_000, message: é }\n  b: { <<: *a }"
            .to_owned(),
    ];
    for bytes in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
        assert_eq!(changes(&expected, &load(bytes).unwrap()), []);
    }

    let problem = &load(b"domain: api\nhelp: caf\xe9").unwrap_err().0[0];
    assert_eq!((problem.line, &*problem.suggestion), (Some(2), "save the file as UTF-8"));
}

#[test]
fn aliases_that_multiply_are_refused() {
    let levels = (1..12)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let problem = &problems(&format!("a0: &a0 [x]\n{}", levels.collect::<String>()))[0];
    assert!(problem.suggestion.contains("fewer aliases"), "{problem}");
}

#[test]
fn every_policy_in_the_project_loads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for file in ["config", "deploy/policy.yaml", "deploy/kong/policy.yaml", "benches/policy.yaml"] {
        Policy::load(&root.join(file), &Default::default())
            .unwrap_or_else(|problems| panic!("{problems}"));
    }

    let starter = fs::read_to_string(root.join("config/policy.yaml")).unwrap();
    let optional = starter.split_once("## ").unwrap().1;
    let whole = starter.replace(optional, &optional.replace("\n# ", "\n"));
    assert_eq!(Domain::parse(Path::new("starter"), &whole).unwrap().shared.rules().len(), 1);
}
