//! Grows the tree, from a file or from xDS.

use std::sync::{Arc, OnceLock};

use pbjson_types::Struct;

use super::{DescriptorDomain, DescriptorRule, Node, Window, WireUnit, window::counter_id};
use crate::{
    compat::FormatSettings,
    policy::{Mistake, Options, Rule, Shadow},
};

/// One descriptor, without those under it.
#[derive(Default)]
pub struct Written<'a> {
    pub key: &'a str,
    pub value: &'a str,
    pub limit: Option<WrittenLimit<'a>>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub share_threshold: bool,
    pub metadata: Option<Struct>,
}

pub struct WrittenLimit<'a> {
    pub window: Window,
    pub unlimited: bool,
    pub name: &'a str,
    pub replaces: Vec<&'a str>,
}

pub const ROOT: usize = 0;

impl DescriptorDomain {
    pub(in crate::compat) fn new(name: &str, number: usize, settings: Arc<FormatSettings>) -> Self {
        Self {
            name: name.into(),
            number,
            settings,
            rules: Vec::new(),
            nodes: vec![Node::default()],
            override_hits: OnceLock::new(),
        }
    }

    /// Returns the new node, as a parent for others.
    pub(super) fn add(&mut self, parent: usize, written: Written<'_>) -> Result<usize, Mistake> {
        let Written { key, value, value_to_metric, share_threshold, .. } = written;
        if key.is_empty() {
            return Err(Mistake::new("this descriptor has no `key`", "add one, like `key: user`"));
        }
        let whole = if value.is_empty() { key.to_owned() } else { [key, value].join("_") };
        let path: Arc<str> = match parent {
            ROOT => self.segment(key, value, true),
            _ => [&*self.nodes[parent].path, &self.segment(key, value, true)].join("."),
        }
        .into();
        if self.nodes[parent].children.contains_key(&*whole) {
            return Err(Mistake::new(
                format!("descriptor `{path}` is defined twice"),
                "keep one of the two, or give them different values",
            ));
        }
        let is_pattern = whole.contains('*');
        if share_threshold && !is_pattern {
            return Err(Mistake::new(
                "`share_threshold` needs a value with a `*`",
                "write a pattern, like `value: files/*`, or remove it",
            ));
        }

        let rule = self.rule(&path, written)?.map(|rule| {
            self.rules.push(rule);
            self.rules.len() - 1
        });
        let number = self.nodes.len();
        self.nodes.push(Node { path, rule, value_to_metric, share_threshold, ..Node::default() });
        let parent = &mut self.nodes[parent];
        if is_pattern {
            parent.patterns.get_or_insert_default().add(&whole);
        }
        parent.children.insert(whole.into(), number);
        Ok(number)
    }

    fn rule(&self, path: &Arc<str>, it: Written<'_>) -> Result<Option<DescriptorRule>, Mistake> {
        let Some(WrittenLimit { window, unlimited, name, replaces }) = it.limit else {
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
        let counted =
            if unlimited { Window { unit: WireUnit::Second, ..Window::default() } } else { window };
        let limit = counted.limit(&self.settings)?;
        let shadow = Shadow { on: it.shadow_mode.then_some(true), enforce_for: None };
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
            },
            window,
            name: name.into(),
            replaces: replaces.into_iter().map(Into::into).collect(),
            quota_mode: it.quota_mode,
            detailed_metric: it.detailed_metric,
            metadata: it.metadata.filter(|metadata| !metadata.fields.is_empty()),
            hits: OnceLock::new(),
        }))
    }
}
