//! Adds descriptors to the tree and checks them, whether they come from a file or by xDS.

use std::sync::{Arc, OnceLock};

use pbjson_types::Struct;

use super::{
    DescriptorDomain, DescriptorRule, FixedWindow, TreeNode, WireUnit, window::counter_id,
};
use crate::{
    compat::FormatSettings,
    policy::{Mistake, Options, Rule, Shadow, SizeSource},
};

/// One descriptor as the config states it, without those under it.
#[derive(Default)]
pub struct DescriptorSpec<'a> {
    pub key: &'a str,
    pub value: &'a str,
    pub limit: Option<LimitSpec<'a>>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub share_threshold: bool,
    pub metadata: Option<Struct>,
}

/// A descriptor's `rate_limit` as the config states it.
pub struct LimitSpec<'a> {
    pub window: FixedWindow,
    pub unlimited: bool,
    pub name: &'a str,
    pub replaces: Vec<&'a str>,
}

/// The parent of the descriptors at the top level.
pub const ROOT: usize = 0;

impl DescriptorDomain {
    pub(in crate::compat) fn new(name: &str, number: usize, settings: Arc<FormatSettings>) -> Self {
        Self {
            name: name.into(),
            number,
            settings,
            rules: Vec::new(),
            nodes: vec![TreeNode::default()],
            override_hits: OnceLock::new(),
        }
    }

    /// Adds a descriptor under the `parent` node, and returns the index of the new node.
    pub(super) fn add(
        &mut self,
        parent: usize,
        spec: DescriptorSpec<'_>,
    ) -> Result<usize, Mistake> {
        let DescriptorSpec { key, value, value_to_metric, share_threshold, .. } = spec;
        if key.is_empty() {
            return Err(Mistake::new("this descriptor has no `key`", "add one, like `key: user`"));
        }
        let key_and_value = if value.is_empty() { key.to_owned() } else { [key, value].join("_") };
        let path: Arc<str> = match parent {
            ROOT => self.segment(key, value, true),
            _ => [&*self.nodes[parent].path, &self.segment(key, value, true)].join("."),
        }
        .into();
        if self.nodes[parent].children.contains_key(&*key_and_value) {
            return Err(Mistake::new(
                format!("descriptor `{path}` is defined twice"),
                "keep one of the two, or give them different values",
            ));
        }
        let is_pattern = key_and_value.contains('*');
        if share_threshold && !is_pattern {
            return Err(Mistake::new(
                "`share_threshold` needs a value with a `*`",
                "write a pattern, like `value: files/*`, or remove it",
            ));
        }

        let rule = self.rule(&path, spec)?.map(|rule| {
            self.rules.push(rule);
            self.rules.len() - 1
        });
        let number = self.nodes.len();
        self.nodes.push(TreeNode {
            path,
            rule,
            value_to_metric,
            share_threshold,
            ..TreeNode::default()
        });
        let parent = &mut self.nodes[parent];
        if is_pattern {
            parent.patterns.get_or_insert_default().add(&key_and_value);
        }
        parent.children.insert(key_and_value.into(), number);
        Ok(number)
    }

    /// Makes the descriptor's rule, if it has a `rate_limit`.
    fn rule(
        &self,
        path: &Arc<str>,
        spec: DescriptorSpec<'_>,
    ) -> Result<Option<DescriptorRule>, Mistake> {
        let Some(LimitSpec { window, unlimited, name, replaces }) = spec.limit else {
            return Ok(None);
        };
        if unlimited && window.unit != WireUnit::Unknown {
            return Err(Mistake::new("this limit is `unlimited` but has a `unit`", "remove one"));
        }
        if replaces.contains(&"") {
            let suggestion = "name the limit, like `- name: general`";
            return Err(Mistake::new("an entry of `replaces` has no `name`", suggestion));
        }
        if replaces.contains(&name) {
            let suggestion = "remove it from `replaces`, or rename this limit";
            return Err(Mistake::new(format!("limit `{name}` replaces itself"), suggestion));
        }
        let counted = if unlimited {
            FixedWindow { unit: WireUnit::Second, ..FixedWindow::default() }
        } else {
            window
        };
        let limit = counted.limit(&self.settings)?;
        let shadow = Shadow { on: spec.shadow_mode.then_some(true), enforce_for: None };
        Ok(Some(DescriptorRule {
            rule: Rule {
                name: Arc::clone(path),
                stored_name: Arc::default(),
                number: self.rules.len(),
                limit,
                counter: counter_id(&limit),
                shared: false,
                unlimited,
                options: Options { shadow, ..Options::default() },
                source: SizeSource::Policy,
                by_value: None,
                selector: None,
            },
            window,
            name: name.into(),
            replaces: replaces.into_iter().map(Into::into).collect(),
            quota_mode: spec.quota_mode,
            detailed_metric: spec.detailed_metric,
            metadata: spec.metadata.filter(|metadata| !metadata.fields.is_empty()),
            hits: OnceLock::new(),
        }))
    }
}
