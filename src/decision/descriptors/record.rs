//! Counts a decision under Weir's metrics and under envoyproxy/ratelimit's.

use std::sync::Arc;

use itertools::Itertools;

use super::{Counted, Descriptor, Status, Statuses};
use crate::{
    activity::{Verdict, near_percent},
    directory::Client,
    policy::{Descriptors, Domain, Entries, Found, Step},
    telemetry::{
        CallMetrics, DomainMetrics,
        ratelimit::{Event, Hits, Outcome},
        traces,
    },
};

/// Names a limit that a descriptor brought along.
const OVERRIDE: &str = "override";
/// The client of a counter that is the same for everyone.
const EVERYONE: &str = "all";

/// The values that tell a descriptor's counter from its rule's others, safe for a label.
pub fn client(tree: &Descriptors, entries: &Entries<'_>, found: Option<&Found<'_>>) -> String {
    let is_open = |place: usize| found.is_none_or(|found| found.steps[place].is_open);
    let open = entries.iter().enumerate().filter(|&(place, _)| is_open(place));
    let open = open.map(|(_, (key, value))| format!("{key}={}", tree.shown(key, value))).join(",");
    Client::Tenant(if open.is_empty() { EVERYONE } else { &open }).to_string()
}

pub struct Recorder<'a> {
    pub calls: &'a CallMetrics,
    pub metrics: &'a DomainMetrics,
    pub domain: &'a Domain,
    pub tree: &'a Descriptors,
}

impl Recorder<'_> {
    pub fn record(&self, descriptors: &[Descriptor<'_>], statuses: &Statuses<'_>) {
        let counted = descriptors.iter().zip(&statuses.each).filter_map(|pair| match pair {
            (descriptor, Status::Counted(counted)) => Some((descriptor, counted)),
            _ => None,
        });
        for (descriptor, counted) in counted.clone() {
            self.count_hits(descriptor, counted);
        }
        if descriptors.iter().all(|descriptor| descriptor.refunds) {
            return;
        }

        let quotas_refuse = statuses.quotas_are_exhausted();
        let refuses = |it: &Counted<'_>| it.is_over() && (!it.in_quota_mode || quotas_refuse);
        let culprit = counted
            .filter(|(_, it)| refuses(it) || it.exceeded && it.in_shadow)
            .max_by_key(|(_, it)| (it.is_over(), it.resets_in));
        let verdict = match culprit {
            None => Verdict::Allowed,
            Some(_) if statuses.refused => Verdict::Limited,
            Some(_) => Verdict::Shadow,
        };
        self.metrics.decided(self.calls, self.domain, None, None, verdict);
        let Some((descriptor, counted)) = culprit else {
            return traces::describe(&self.domain.name, verdict, None);
        };
        if counted.is_over() && !statuses.refused {
            self.calls.ratelimit.count(Event::GlobalShadow);
        }
        let limit = counted.found.as_ref().map_or(OVERRIDE, |found| &found.rule.rule.name);
        traces::describe(&self.domain.name, verdict, Some(limit));
        let client = client(self.tree, &descriptor.entries, counted.found.as_ref());
        self.calls.refused(verdict, self.metrics, &client, None, limit);
    }

    fn count_hits(&self, descriptor: &Descriptor<'_>, counted: &Counted<'_>) {
        let outcome = Outcome {
            hits: descriptor.hits,
            refunded: descriptor.refunds,
            with_hits: counted.used.saturating_add(if counted.charged {
                0
            } else {
                descriptor.hits
            }),
            size: counted.window.count.into(),
            near_ratio: self.tree.settings.near_limit_ratio,
            exceeded: counted.exceeded,
            in_shadow: counted.in_shadow,
        };
        let table = &self.calls.ratelimit.hits;
        let of_values = self.name_with_values(descriptor, counted.found.as_ref());
        let of_values = of_values.and_then(|name| table.of_values(&self.domain.name, &name));
        let rule = counted.found.as_ref().map(|found| &found.rule.rule);
        rule.inspect(|rule| self.metrics.applied(rule));
        let of_rule = || table.of_rule(&self.domain.name, rule.map_or(OVERRIDE, |rule| &rule.name));
        let hits: &Arc<Hits> =
            of_values.as_ref().unwrap_or_else(|| self.metrics.hits(rule, of_rule));
        hits.count(&outcome);
        if !counted.exceeded
            && let Some(percent) = near_percent(counted.used, outcome.size)
        {
            let client = client(self.tree, &descriptor.entries, counted.found.as_ref());
            let limit = rule.map_or(OVERRIDE, |rule| &rule.name);
            self.calls.near(self.metrics, &client, limit, percent);
        }
    }

    /// None where the rule's path is the name.
    fn name_with_values(
        &self,
        descriptor: &Descriptor<'_>,
        found: Option<&Found<'_>>,
    ) -> Option<String> {
        let Some(Found { rule, steps }) = found else {
            let entries = descriptor.entries.iter();
            return Some(
                entries.map(|(key, value)| self.tree.segment(key, value, false)).join("."),
            );
        };
        let is_of_call = |step: &Step<'_>| {
            step.is_open && (rule.detailed_metric || step.in_metric == step.counted)
        };
        steps.iter().any(is_of_call).then(|| {
            let mut shown = steps.iter().map(|step| match is_of_call(step) {
                true => self.tree.segment(step.key, step.counted, false),
                false => self.tree.segment(step.key, step.in_metric, true),
            });
            shown.join(".")
        })
    }
}
