//! Counts a decision under Weir's metrics and under envoyproxy/ratelimit's.

use itertools::Itertools;

use super::{
    Decider, Descriptor, Statuses,
    status::{Counted, Status},
};
use crate::{
    activity::near_percent,
    compat::{
        Event,
        domain::{RuleMatch, Step},
        statistics::HitsOutcome,
    },
    telemetry::traces,
};

impl Decider<'_> {
    /// Counts each descriptor's hits, and the verdict of the call unless it only gives hits back.
    pub(super) fn record(&self, descriptors: &[Descriptor<'_>], statuses: &Statuses<'_>) {
        let counted = descriptors.iter().zip(&statuses.each).filter_map(|pair| match pair {
            (descriptor, Status::Counted(counted)) => Some((descriptor, counted)),
            _ => None,
        });
        for (descriptor, counted) in counted {
            self.count_hits(descriptor, counted);
        }
        if descriptors.iter().all(|descriptor| descriptor.refunds) {
            return;
        }

        let (verdict, refusing) = statuses.verdict();
        self.metrics.decided(&self.limiter.metrics.activity, None, None, verdict);
        let Some((index, counted)) = refusing else {
            return traces::describe(&self.domain.name, verdict, None);
        };
        if counted.is_over() && !statuses.refused {
            self.statistics.count(Event::GlobalShadow);
        }
        let limit = counted.limit_name();
        traces::describe(&self.domain.name, verdict, Some(limit));
        let client = self.domain.client(&descriptors[index].entries, counted.found.as_ref());
        self.limiter.metrics.refused(verdict, self.metrics, &client, None, limit);
    }

    fn count_hits(&self, descriptor: &Descriptor<'_>, counted: &Counted<'_>) {
        let uncharged = if counted.charged { 0 } else { descriptor.hits };
        let outcome = HitsOutcome {
            hits: descriptor.hits,
            refunded: descriptor.refunds,
            with_hits: counted.used.saturating_add(uncharged),
            size: counted.window.count.into(),
            near_ratio: self.domain.settings.near_limit_ratio,
            exceeded: counted.exceeded,
            in_shadow: counted.in_shadow,
        };
        let table = &self.statistics.hits;
        let of_values = self.name_with_values(descriptor, counted.found.as_ref());
        let of_values = of_values.and_then(|name| table.of_values(&self.domain.name, &name));
        let rule = counted.found.as_ref().map(|found| found.rule);
        rule.inspect(|rule| self.metrics.applied(rule.series()));
        let limit = counted.limit_name();
        let hits = of_values.as_ref().unwrap_or_else(|| {
            let of_rule = rule.map_or(&self.domain.override_hits, |rule| &rule.hits);
            of_rule.get_or_init(|| table.of_rule(&self.domain.name, limit))
        });
        hits.count(&outcome);
        if !counted.exceeded
            && let Some(percent) = near_percent(counted.used, outcome.size)
        {
            let client = self.domain.client(&descriptor.entries, counted.found.as_ref());

            self.limiter.metrics.near(self.metrics, &client, limit, percent);
        }
    }

    /// Gives the name of a descriptor's statistics if that holds values of the call. Otherwise the
    /// rule's path is the name.
    fn name_with_values(
        &self,
        descriptor: &Descriptor<'_>,
        found: Option<&RuleMatch<'_>>,
    ) -> Option<String> {
        let Some(RuleMatch { rule, steps }) = found else {
            let entries = descriptor.entries.iter();
            return Some(
                entries.map(|(key, value)| self.domain.segment(key, value, false)).join("."),
            );
        };
        let is_of_call = |step: &Step<'_>| {
            step.is_open && (rule.detailed_metric || step.in_metric == step.counted)
        };
        steps.iter().any(is_of_call).then(|| {
            let segment = |step: &Step<'_>| {
                let is_in_config = !is_of_call(step);
                let value = if is_in_config { step.in_metric } else { step.counted };
                self.domain.segment(step.key, value, is_in_config)
            };
            steps.iter().map(segment).join(".")
        })
    }
}
