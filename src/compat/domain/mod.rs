//! A domain in envoyproxy/ratelimit's format, which is a tree of rules.
//!
//! Descriptors from YAML or xDS come in to build the tree. The tree then leads each descriptor of a
//! call to at most one rule.

mod build;
mod changes;
mod patterns;
mod window;
pub(super) mod xds;
pub(super) mod yaml;

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;
use itertools::Itertools;
use pbjson_types::Struct;
use smallvec::SmallVec;

use self::patterns::Patterns;
pub use self::window::{FixedWindow, WIRE_UNITS, counter_id};
use super::{FormatSettings, statistics::Hits};
use crate::{
    directory::Client,
    policy::{KeyHash, Rule, attribute, lowercase},
    proto::envoy::rate_limit_response::rate_limit::Unit as WireUnit,
    telemetry::{DomainMetrics, OTHER},
};

/// So many rules of a domain get a series of `weir_limit_applied_total` each, and the rest share
/// one. A domain in this format can have a rule for each customer.
const MAX_APPLIED_SERIES: usize = 1000;
/// This is the client of a counter that is the same for everyone.
const EVERYONE: &str = "all";

/// This stands for the place of a rule in this format, where Weir's own has a tier or a tenant.
pub const DESCRIPTORS: &str = "descriptors";

/// The keys and values of one descriptor, in order.
pub type Entries<'a> = [(Cow<'a, str>, Cow<'a, str>)];

/// The rules of one domain, and the tree that leads to them.
#[derive(Debug)]
pub struct DescriptorDomain {
    pub name: Arc<str>,
    /// This is its index among the policy's domains.
    pub number: usize,
    pub settings: Arc<FormatSettings>,
    /// Each rule's number is its index here.
    pub rules: Vec<DescriptorRule>,
    /// The first node is the root.
    nodes: Vec<TreeNode>,
    /// These are the statistics of the limits that descriptors bring along, once there are any.
    pub(super) override_hits: OnceLock<Arc<Hits>>,
}

/// The `rate_limit` of one descriptor in the config, with that descriptor's options.
#[derive(Debug)]
pub struct DescriptorRule {
    /// The rule is named by its path in the tree, as in `user.plan_free`.
    pub rule: Rule,
    pub window: FixedWindow,
    /// Other rules' `replaces` know the rule by this name, which may be empty.
    pub name: Box<str>,
    pub replaces: Box<[Box<str>]>,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub metadata: Option<Struct>,
    /// These are the rule's statistics, from its first call on.
    pub(super) hits: OnceLock<Arc<Hits>>,
}

impl DescriptorRule {
    /// Gives the number under which the domain's metrics count this rule.
    pub(super) fn series(&self) -> usize {
        self.rule.number.min(MAX_APPLIED_SERIES)
    }
}

/// One descriptor of the config.
#[derive(Debug, Default)]
struct TreeNode {
    path: Arc<str>,
    rule: Option<usize>,
    value_to_metric: bool,
    share_threshold: bool,
    /// The index of each child node, by its `key` or its `key_value`.
    children: HashMap<Box<str>, usize>,
    patterns: Option<Box<Patterns>>,
}

/// A rule, and how each of a descriptor's entries led to it.
pub struct RuleMatch<'a> {
    pub rule: &'a DescriptorRule,
    pub steps: SmallVec<[Step<'a>; 4]>,
}

/// How one entry of a descriptor was matched.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub key: &'a str,
    /// The entry's value, or the pattern whose values share a counter.
    pub counted: &'a str,
    /// Other values would match too, and each would have a counter of its own.
    pub is_open: bool,
    /// What stands for the value in a metric's name.
    pub in_metric: &'a str,
}

impl DescriptorDomain {
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|descriptor_rule| &descriptor_rule.rule)
    }

    pub(super) fn new_metrics(&self) -> DomainMetrics {
        let names = self.rules().map(|rule| &*rule.name).take(MAX_APPLIED_SERIES);
        let other = (self.rules.len() > MAX_APPLIED_SERIES).then_some(OTHER);
        DomainMetrics::of_limits(&self.name, names.chain(other))
    }

    /// Gives a line for each rule, as envoyproxy/ratelimit writes them at /rlconfig.
    pub(super) fn list_rules(&self) -> String {
        let lines = self.rules.iter().map(|DescriptorRule { rule, window, quota_mode, .. }| {
            let times = window.multiplier.map(|times| format!(" unit_multiplier={times}"));
            format!(
                "{}.{}: unit={}{} requests_per_unit={}, shadow_mode: {}, quota_mode: {quota_mode}\n",
                self.name,
                rule.name.replace(char::is_control, " "),
                window.unit.as_str_name(),
                times.unwrap_or_default(),
                window.count,
                rule.options.shadow.on.is_some(),
            )
        });
        lines.collect()
    }

    /// Names a descriptor's client in labels and logs, by the values that tell its counter from
    /// the rule's other counters.
    pub(super) fn client(&self, entries: &Entries<'_>, found: Option<&RuleMatch<'_>>) -> String {
        let is_open = |index: usize| found.is_none_or(|found| found.steps[index].is_open);
        let open = entries.iter().enumerate().filter(|&(index, _)| is_open(index));
        let name =
            open.map(|(_, (key, value))| format!("{key}={}", self.shown(key, value))).join(",");
        Client::Tenant(if name.is_empty() { EVERYONE } else { &name }).to_string()
    }

    /// Finds a descriptor's rule. At each level the exact value wins, then the first pattern, then
    /// the bare key. A choice is never taken back, and only the last entry's node gives a rule.
    pub fn find<'a>(&'a self, entries: &'a Entries<'_>) -> Option<RuleMatch<'a>> {
        let mut node = self.nodes.first()?;
        let mut steps = SmallVec::new();
        let mut key_and_value = String::new();
        for (key, value) in entries {
            key_and_value.clear();
            key_and_value.extend([key, "_", value]);
            let mut step = Step { key, counted: value, is_open: false, in_metric: value };
            if let Some(&exact) = node.children.get(&*key_and_value) {
                node = &self.nodes[exact];
            } else {
                let pattern = node
                    .patterns
                    .as_ref()
                    .and_then(|patterns| patterns.first_match(&key_and_value));
                node = &self.nodes[*node.children.get(pattern.unwrap_or(key))?];
                let written = pattern.map_or("", |pattern| {
                    pattern.strip_prefix(&key_and_value[..=key.len()]).unwrap_or(pattern)
                });
                step.is_open = !node.share_threshold || pattern.is_none();
                if !step.is_open {
                    step.counted = written;
                }
                if !(step.is_open && node.value_to_metric) {
                    step.in_metric = written;
                }
            }
            steps.push(step);
        }
        Some(RuleMatch { rule: &self.rules[node.rule?], steps })
    }

    /// Gives a value that a call brought as a label or a log may show it, with any secret hashed.
    pub fn shown<'a>(&self, key: &str, value: &'a str) -> Cow<'a, str> {
        let name = lowercase(key);
        // Envoy Gateway sends the values of any header under such names.
        let is_unknown_header = name.starts_with("rule-") && name.contains("-match-");
        let is_label = name == "generic_key" || name.ends_with(|last: char| last.is_ascii_digit());
        let seems_secret = is_unknown_header || attribute::is_secret(&name) && !is_label;
        let is_secret = is_among(&self.settings.secret_keys, key)
            || seems_secret && !is_among(&self.settings.plain_keys, key);
        let hashed = |text: &str| KeyHash::of(text.as_bytes()).short();
        if is_secret && value != key && !["", "*"].contains(&value) {
            return hashed(value).into();
        }
        // A path's query may hold a key.
        let target = value.split_once('?').filter(|(_, query)| query.contains('='));
        target.map_or(value.into(), |(path, query)| format!("{path}?{}", hashed(query)).into())
    }

    /// Writes `key_value`, or `key` alone, as one part of a path or of a metric's name. A value
    /// that `is_in_config` is no secret, unless the settings say that its key's values are.
    pub fn segment(&self, key: &str, value: &str, is_in_config: bool) -> String {
        match value {
            "" => key.into(),
            _ if is_in_config && !is_among(&self.settings.secret_keys, key) => {
                format!("{key}_{value}")
            }
            _ => format!("{key}_{}", self.shown(key, value)),
        }
    }
}

fn is_among(keys: &[String], key: &str) -> bool {
    keys.iter().any(|listed| listed.trim().eq_ignore_ascii_case(key))
}
