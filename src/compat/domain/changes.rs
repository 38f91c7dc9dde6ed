//! Says in sentences what differs between two versions of a domain in this format.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{DESCRIPTORS, DescriptorDomain, DescriptorRule, FixedWindow, TreeNode};
use crate::policy::{Inventory, PolicyChange, Topic, quoted};

/// Each descriptor of a domain with its rule, if it has one.
type NodesByTopic<'a> = BTreeMap<Topic, (&'a TreeNode, Option<&'a DescriptorRule>)>;

impl DescriptorDomain {
    /// Lists what differs from an older version, or with none all that the domain has.
    pub(in crate::compat) fn changes_from(&self, old: Option<&Self>) -> Vec<PolicyChange> {
        let versions @ [was, is] =
            &[old.map(Self::descriptors).unwrap_or_default(), self.descriptors()];
        let inventories = [old.map(Self::inventory).unwrap_or_default(), self.inventory()];
        let shares =
            |all: &NodesByTopic<'_>, topic: &Topic| Some(all.get(topic)?.0.share_threshold);
        let add_effects =
            |topic: &Topic, change: PolicyChange| match shares(was, topic).zip(shares(is, topic)) {
                Some((was, is)) if was != is => change.losing("the counts under it start afresh"),
                _ => change,
            };
        let mut changes =
            PolicyChange::of_inventories(&self.name, inventories.each_ref(), add_effects);
        changes.extend(was.keys().merge(is.keys()).dedup().filter_map(|topic| {
            let rules = versions.each_ref().map(|all| Some(&all.get(topic)?.1?.rule));
            PolicyChange::of_limit(&self.name, DESCRIPTORS, rules)
        }));
        changes
    }

    /// Lists all that the domain says, apart from what each `Rule` holds.
    pub fn inventory(&self) -> Inventory {
        let mut inventory = Inventory::default();
        for (topic, (node, rule)) in self.descriptors() {
            // A descriptor that has a limit and no more is told of as that limit.
            let options = describe_options(node, rule);
            if rule.is_none() || !options.is_empty() {
                let bare = if rule.is_none() { "with no limit" } else { "with a limit" };
                inventory.facts.insert(topic, [bare.to_owned()].iter().chain(&options).join(", "));
            }
        }
        for node in &self.nodes {
            let Some(patterns) = &node.patterns else { continue };
            let paths =
                patterns.in_order().map(|it| self.nodes[node.children[it]].path.to_string());
            let list = match &*node.path {
                "" => "the patterns".into(),
                path => format!("the patterns under {path}"),
            };
            inventory.orders.entry(list).or_default().extend(paths);
        }
        inventory
    }

    fn descriptors(&self) -> NodesByTopic<'_> {
        let (mut all, mut waiting) = (NodesByTopic::new(), vec![(Vec::new(), &self.nodes[0])]);
        while let Some((keys, parent)) = waiting.pop() {
            for (key, &child) in &parent.children {
                let (keys, node) = ([&keys[..], &[key.to_string()]].concat(), &self.nodes[child]);
                let topic = Topic::Descriptor { keys: keys.clone(), path: node.path.to_string() };
                all.insert(topic, (node, node.rule.map(|rule| &self.rules[rule])));
                waiting.push((keys, node));
            }
        }
        all
    }
}

/// The structs are taken apart in full, so a new field does not compile until it is listed.
fn describe_options(node: &TreeNode, rule: Option<&DescriptorRule>) -> Vec<String> {
    let TreeNode { value_to_metric, share_threshold, path: _, rule: _, children: _, patterns: _ } =
        node;
    let switch = |is_on: &bool, key: &str| is_on.then(|| key.to_owned());
    let mut options = vec![
        switch(value_to_metric, "value_to_metric"),
        switch(share_threshold, "share_threshold"),
    ];
    if let Some(DescriptorRule {
        rule: _,
        hits: _,
        window: FixedWindow { count: _, unit, multiplier },
        name,
        replaces,
        quota_mode,
        detailed_metric,
        metadata,
    }) = rule
    {
        options.extend([
            multiplier.map(|times| format!("unit_multiplier {times} of {}", unit.as_str_name())),
            (!name.is_empty()).then(|| format!("name {}", quoted([name]))),
            (!replaces.is_empty()).then(|| format!("replaces {}", quoted(replaces))),
            switch(quota_mode, "quota_mode"),
            switch(detailed_metric, "detailed_metric"),
            metadata.as_ref().map(|metadata| {
                let mut metadata = serde_json::json!(metadata);
                metadata.sort_all_objects();
                format!("metadata {metadata}")
            }),
        ]);
    }
    options.into_iter().flatten().collect()
}
