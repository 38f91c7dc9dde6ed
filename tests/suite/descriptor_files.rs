//! Files in envoyproxy/ratelimit's format, as its users have them.

use std::{fs, path::Path};

use weir::{
    compat::{FormatSettings, Policy, changes},
    policy::Problems,
};

const LIMIT: &str = "rate_limit: { unit: hour, requests_per_unit: 5 }";

fn parse(text: &str) -> Result<Policy, Problems> {
    Policy::parse(Path::new("config.yaml"), text, &FormatSettings::default())
}

fn rules(policy: &Policy) -> Vec<String> {
    let sentences =
        changes(&Policy::default(), policy).into_iter().map(|change| change.to_string());
    sentences.filter(|sentence| sentence.starts_with("limit")).collect()
}

#[test]
fn each_mistake_is_named_once_with_its_line() {
    for (descriptor, cause) in [
        ("{ value: v }", "has no `key`"),
        ("{ key: first }", "`first` is defined twice"),
        ("{ key: k, ratelimit: {} }", "unknown key `ratelimit`"),
        ("{ key: k, rate_limit: { units: day } }", "unknown key `units`"),
        ("{ key: k, rate_limit: { unit: days } }", "unknown unit `days`"),
        ("{ key: k, rate_limit: { unit: unknown } }", "has no `unit`"),
        ("{ key: k, rate_limit: { requests_per_unit: 1 } }", "has no `unit`"),
        ("{ key: k, rate_limit: { unit: day, unlimited: true } }", "`unlimited` but has a `unit`"),
        ("{ key: k, rate_limit: { unit: day, requests_per_unit: -1 } }", "`-1`"),
        ("{ key: k, rate_limit: { unit: day, requests_per_unit: 4294967296 } }", "is above"),
        ("{ key: k, rate_limit: { unit: day, requests_per_unit: 010 } }", "is ambiguous"),
        ("{ key: k, rate_limit: { unit: day, unit_multiplier: 0 } }", "`unit_multiplier` is 0"),
        ("{ key: k, rate_limit: { unit: day, replaces: [name: ''] } }", "has no `name`"),
        ("{ key: k, rate_limit: { unit: day, name: n, replaces: [name: n] } }", "replaces itself"),
        ("{ key: k, value: v, share_threshold: true }", "needs a value with a `*`"),
        ("{ key: k, shadow_mode: maybe }", "unknown choice"),
        ("just-a-word", "expected names with values"),
    ] {
        let text = format!("domain: d\ndescriptors:\n  - key: first\n  - {descriptor}\n");
        let problems = parse(&text).expect_err(descriptor).0;
        assert!(problems.len() == 1 && problems[0].cause.contains(cause), "{problems:?}");
        assert_eq!(problems[0].line, Some(4), "{descriptor}");
    }
    for (text, cause) in
        [("descriptors:", "no `domain`"), ("domain: d\ndescriptors:\nlimits:", "`limits`")]
    {
        assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
    }
}

#[test]
fn a_key_in_the_wrong_place_loads_with_a_warning() {
    let text = "domain: d\ndescriptors:\n  - key: k\n    name: n\n    rate_limit:\n      unit: day\n      shadow_mode: true";
    let policy = parse(text).unwrap();
    let warnings: Vec<_> =
        policy.warnings.iter().map(|it| (it.line.unwrap(), &*it.cause)).collect();
    assert_eq!(
        warnings,
        [(4, "`name` has no effect here"), (7, "`shadow_mode` has no effect here")]
    );
    assert_eq!(rules(&policy), ["limit k (d, descriptors) added: a quota of 0 per day"]);
}

#[test]
fn values_stay_as_they_are_typed() {
    let values = ["010", "1.10", "true", "' padded '", "~"];
    let lines = values.map(|value| format!("  - {{ key: k, value: {value}, {LIMIT} }}\r\n"));
    let policy = parse(&format!("---\r\nDomain: d\r\nDescriptors:\r\n{}", lines.concat())).unwrap();
    let names: Vec<_> =
        policy.descriptor_domains().next().unwrap().rules().map(|rule| &*rule.name).collect();
    assert_eq!(names, ["k_010", "k_1.10", "k_true", "k_ padded ", "k"]);
}

#[test]
fn a_value_in_the_config_is_shown_and_a_calls_secret_is_not() {
    let settings = FormatSettings {
        secret_keys: vec!["X-User".into()],
        plain_keys: vec!["session_type".into()],
        ..FormatSettings::default()
    };
    for (key, value, is_shown_in_config, is_shown_from_call) in [
        ("authority", "shop", true, true),
        (":authority", "shop", true, true),
        ("author", "ada", true, true),
        ("generic_key", "a", true, true),
        ("key1", "a", true, true),
        ("session_type", "web", true, true),
        ("api_key", "a", true, false),
        ("Authorization", "a", true, false),
        ("author_token", "a", true, false),
        ("rule-0-match-1", "a", true, false),
        ("path", "/a?key=b", true, false),
        ("x-user", "ada", false, false),
    ] {
        let text =
            format!("domain: d\ndescriptors: [{{ key: '{key}', value: '{value}', {LIMIT} }}]");
        let policy = Policy::parse(Path::new("c"), &text, &settings).unwrap();
        let tree = policy.descriptor_domains().next().unwrap();
        let name = &*tree.rules[0].rule.name;
        assert_eq!(name == format!("{key}_{value}"), is_shown_in_config, "{name}");
        assert_eq!(tree.shown(key, value) == value, is_shown_from_call, "{key}");
    }
}

#[test]
fn both_formats_share_a_folder_and_domains_merge_when_asked_to() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let config = |domain: &str, key: &str| {
        format!("domain: {domain}\ndescriptors: [{{ key: {key}, {LIMIT} }}]")
    };
    let load = |all_files, merge_domains| {
        let settings = FormatSettings { all_files, merge_domains, ..FormatSettings::default() };
        Policy::load(folder.path(), &settings)
            .map(|it| rules(&it).len())
            .map_err(|it| it.to_string())
    };
    assert_eq!(load(true, false), Ok(0));

    write("native.yaml", "domain: api\nlimits: { minute: 5/min }");
    write("one.yaml", &config("edge", "a"));
    write("other-case.yml", &config("Edge", "a"));
    fs::create_dir(folder.path().join("team")).unwrap();
    write("team/two", &config("edge", "b"));
    write(".hidden", "not YAML: [");
    assert_eq!(load(false, false), Ok(3));
    assert!(load(true, false).unwrap_err().contains("--merge-domains"));
    assert_eq!(load(true, true), Ok(4));

    write("team/three", &config("edge", "a"));
    assert!(load(true, true).unwrap_err().contains("defined twice"));
    write("team/three", &config("api", "a"));
    assert!(load(true, true).unwrap_err().contains("domain `api` is also defined"));
}
