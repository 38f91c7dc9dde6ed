//! deploy/prometheus/alerts.yaml.

use std::process::Command;

use super::{ROOT, document, items, read, run, text};

#[test]
fn the_rules_pass_their_promtool_tests() {
    let mut promtool = Command::new("promtool");
    run(promtool.args(["test", "rules", "deploy/prometheus/alerts.test.yaml"]).current_dir(ROOT));
}

#[test]
fn each_alert_is_seen_to_fire_and_has_a_runbook_entry() {
    let (rules, runbook) =
        (document("deploy/prometheus/alerts.yaml"), read("docs/guides/alerts.md"));
    let tests = document("deploy/prometheus/alerts.test.yaml");
    let checks = items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
    let fired: Vec<&str> =
        checks.filter(|it| it["exp_alerts"].is_array()).map(|it| text(&it["alertname"])).collect();

    let rules = items(&rules["groups"]).flat_map(|group| items(&group["rules"]));
    let alerts: Vec<_> = rules.filter_map(|rule| Some((rule["alert"].as_str()?, rule))).collect();
    assert_eq!(alerts.len(), runbook.matches("\n### Weir").count());
    for (name, rule) in alerts {
        assert!(fired.contains(&name), "no test fires {name}");
        assert!(runbook.contains(&format!("\n### {name}\n")), "{name} has no runbook entry");
        let link = format!("docs/guides/alerts.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], link);
    }
}
