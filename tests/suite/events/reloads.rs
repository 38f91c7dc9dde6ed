//! Reloads of the policy in the audit log.

use std::fs;

use itertools::Itertools;
use rustix::process::Signal;
use weir::policy::KeyHash;

use super::replicas;
use crate::{
    on_each_store,
    support::{eventually, in_process::Stores, weir::Weir},
};

on_each_store!(each_reload_of_a_fleet_is_audited_once);

fn reloads(weir: &Weir) -> usize {
    let ends = ["policy reloaded", "the policy did not load; the old one stays in force"];
    weir.events().iter().filter(|line| ends.iter().any(|end| line["message"] == *end)).count()
}

async fn each_reload_of_a_fleet_is_audited_once(stores: Stores) {
    let first = "limits: { hour: 5/hour }\n--- { domain: other }";
    let second = "limits: { hour: 9/hour }\ntenants: { a: { keys: hush } }\n--- { domain: other }";
    let fleet = replicas(&stores, first, &[]).await;
    fleet[0].process.signal(Signal::HUP);
    eventually("it reloads", async || reloads(&fleet[0]) == 1).await;
    // The second replica is all of these edits behind the first, and goes one further.
    let edits = [second, "limits: { hour: 9/huor }", second];
    for (weir, last) in fleet.iter().rev().zip([None, Some(first)]) {
        for policy in edits.into_iter().chain(last).chain((fleet.len() == 1).then_some(first)) {
            let before = reloads(weir);
            fs::write(weir.process.path("weir.yaml"), format!("domain: api\n{policy}")).unwrap();
            eventually("it reloads", async || reloads(weir) > before).await;
        }
    }

    let entries = |flags: &str| fleet[0].json(&format!("audit{flags}")).as_array().unwrap().clone();
    let is_back = async || entries("")[0].to_string().contains("to 5 in any hour");
    eventually("the last reload is audited", is_back).await;
    let said = entries("").into_iter().rev().map(|entry| {
        let facts =
            entry["after"].as_object().unwrap().iter().filter(|(name, _)| *name != "version");
        let mut facts = facts.map(|(name, fact)| format!("; {name}: {}", fact.as_str().unwrap()));
        format!("{}{}", entry["action"].as_str().unwrap(), facts.join(""))
    });
    let changed = |from, to, fate: &str| {
        format!(
            "policy reload; API key {} (api): {fate} a key of tenant a; limit hour (api, limits): \
             changed from {from} in any hour to {to} in any hour; tenant a (api): {fate} in no tier",
            KeyHash::of(b"hush").short()
        )
    };
    let (there, back) = (changed(5, 9, "added:"), changed(9, 5, "removed; it was"));
    let failed = "policy reload failed; weir.yaml:2: unknown unit `huor`";
    assert_eq!(said.collect_vec(), [&there, failed, "policy reload", &back]);
    assert_eq!(entries(" --domain other").len(), 2);
}
