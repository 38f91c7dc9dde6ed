//! The policy's JSON Schema, kept in step with the policy's reader.

use std::{collections::BTreeSet, env, fs, path::Path, process::Command};

use serde_json::{Value, json};
use weir::{
    compat::{FormatSettings, Policy},
    policy::Problem,
};

use super::{ROOT, document, documents, items, read, run, shell, text, try_run};

const FILE: &str = "config/weir.schema.json";

/// By the validator of another project, as an editor would.
pub fn validate(policy: &Value) -> Result<String, String> {
    const SCRIPT: &str = "import json, sys, jsonschema; \
        jsonschema.validate(json.loads(sys.argv[2]), json.load(open(sys.argv[1])))";
    let python = env::var("WEIR_TEST_PYTHON").expect("tests/run sets up Python");
    try_run(Command::new(python).args(["-c", SCRIPT, FILE, &policy.to_string()]).current_dir(ROOT))
}

pub fn is_a_policy_key(key: &str) -> bool {
    document(FILE)["properties"].get(key).is_some()
}

fn problems(policy: &str) -> Vec<Problem> {
    let policy = Policy::parse(Path::new("weir.yaml"), policy, &FormatSettings::default());
    policy.err().map(|problems| problems.0).unwrap_or_default()
}

#[test]
fn it_has_the_keys_and_choices_that_the_reader_has() {
    let schema = document(FILE);
    for (place, policy) in [
        ("/properties", "WORD: 1"),
        ("/definitions/limit/properties", "limits: { a: { WORD: 1 } }"),
        ("/definitions/limit/properties/count/properties", "limits: { a: { count: { WORD: 1 } } }"),
        ("/definitions/meter/properties", "meters: { a: { WORD: 1 } }"),
        ("/properties/forward_auth/properties", "forward_auth: { WORD: 1 }"),
        ("/properties/history/properties", "history: { WORD: 1 }"),
        ("/definitions/tenant/properties", "tenants: { a: { WORD: 1 } }"),
        ("/definitions/keyWithAttributes/properties", "tenants: { a: { keys: [{ WORD: 1 }] } }"),
        ("/definitions/accessList/properties", "allow: { WORD: 1 }"),
        ("/definitions/headerFamily/enum", "headers: [WORD]"),
        ("/definitions/onStoreFailure/enum", "on_store_failure: WORD"),
        ("/properties/unknown_keys/enum", "unknown_keys: WORD"),
    ] {
        let words = schema.pointer(place).unwrap();
        let keys = words.as_object().into_iter().flatten().map(|(key, _)| &**key);
        let in_schema: BTreeSet<&str> = keys.chain(items(words).map(text)).collect();

        // Given a word that is like none, the reader lists those that it knows.
        let problems = problems(&format!("domain: api\n{}", policy.replace("WORD", "0000000")));
        let problem = problems.iter().find(|it| it.cause.starts_with("unknown")).unwrap();
        let listed = problem.suggestion.trim_start_matches("use ").trim_start_matches("one of: ");
        let in_reader: BTreeSet<&str> =
            listed.split(", like").next().unwrap().split(", ").collect();
        assert_eq!(in_schema, in_reader, "{place}");
    }
}

#[test]
fn it_accepts_the_examples_and_the_starter_with_its_options_on() {
    let files = ["config", "deploy", "src/cli/setup"].into_iter().flat_map(|folder| {
        walkdir::WalkDir::new(Path::new(ROOT).join(folder)).into_iter().map(Result::unwrap)
    });
    let yaml = files.filter(|file| file.path().extension().is_some_and(|end| end == "yaml"));
    let texts = yaml.map(|file| read(file.path()));
    let mut policies: Vec<String> =
        texts.filter(|text| text.lines().any(|line| line.starts_with("domain:"))).collect();
    assert!(policies.len() >= 8);

    let starter = read("config/policy.yaml");
    let (plain, optional) = starter.split_once("\n\n##").unwrap();
    policies.push(format!("{plain}\n##{}", optional.replace("\n# ", "\n")));
    // Shapes that no example has.
    policies.push(
        "{ domain: 1, headers: ietf, tiers: { a: }, default_tier: a, endpoints: { rpc: [] }, \
           limits: { j: { concurrent: 1_000, cooldown: 0, per: user } }, \
           tenants: { t: { keys: 12, cycle_day: 31, limits: { j: 7 } }, u: } }"
            .into(),
    );
    for policy in policies {
        assert_eq!(problems(&policy), [], "{policy}");
        for document in documents(&policy) {
            validate(&document).unwrap_or_else(|said| panic!("{said}"));
        }
    }
}

#[test]
fn it_refuses_slips_that_the_reader_refuses() {
    for slip in [
        json!({ "limits": {} }),
        json!({ "domain": "a", "teirs": {} }),
        json!({ "domain": "a", "limits": { "a": { "rate": "1/s", "brust": 2 } } }),
        json!({ "domain": "a", "limits": { "a": ["1/s"] } }),
        json!({ "domain": "a", "default_tier": "a", "tiers": { "a": "60/min" } }),
        json!({ "domain": "a", "tenants": { "a": { "keys": [{ "attributes": {} }] } } }),
        json!({ "domain": "a", "cycle_day": 32 }),
    ] {
        assert!(!problems(&slip.to_string()).is_empty(), "{slip}");
        assert!(validate(&slip).unwrap_err().contains("ValidationError"), "{slip}");
    }
}

#[test]
fn the_command_in_the_starter_writes_the_file_that_its_first_line_names() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"weir init && eval "$(grep -o 'weir schema > [^ ]*' weir.yaml)""#;
    run(shell(script).current_dir(&folder));

    let starter = fs::read_to_string(folder.path().join("weir.yaml")).unwrap();
    let named = starter.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=");
    assert_eq!(fs::read_to_string(folder.path().join(named.unwrap())).unwrap(), read(FILE));
}
