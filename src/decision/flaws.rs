//! Counts the calls that escape a limit, or share a counter, because of what they name or lack.

use super::{Ask, Decision, Intent, Limiter, Subject};
use crate::{
    directory::Client,
    policy::attribute::{ENDPOINT, TIER},
    telemetry::DomainMetrics,
};

/// What working out a call's tier and endpoints has found amiss.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flaws {
    pub has_unknown_endpoint: bool,
    pub has_unknown_tier: bool,
    /// An endpoint that the call's path fits, but only with a method, which the call lacks.
    pub endpoint_without_method: Option<usize>,
}

impl Limiter {
    /// A sound call costs only the first comparison.
    pub(super) fn count_flaws(
        &self,
        subject: &Subject<'_>,
        intent: &Intent<'_>,
        decision: &Decision<'_>,
        metrics: &DomainMetrics,
    ) {
        let Subject { domain, attributes, flaws, client, .. } = *subject;
        let is_unidentified = matches!(client, Client::Anonymous);
        if flaws == Flaws::default() && !is_unidentified {
            return;
        }
        // A policy with no endpoints or no tiers has no use for what calls say of them.
        if flaws.has_unknown_endpoint && domain.endpoints.names.iter().len() > 0 {
            let names = attributes.values(ENDPOINT);
            let unknown = names.filter(|name| domain.endpoints.names.find(name).is_none());
            unknown.for_each(|name| self.metrics.unknown_endpoint.count(name));
        }
        if flaws.has_unknown_tier && !domain.tiers.is_empty() {
            let names = attributes.values(TIER);
            let unknown = names.filter(|name| domain.tier_names.find(name).is_none());
            unknown.for_each(|name| self.metrics.unknown_tier.count(name));
        }
        if let Some(endpoint) = flaws.endpoint_without_method
            && !subject.endpoints.contains(&endpoint)
        {
            self.metrics.method_missing.count(domain.endpoints.names.get(endpoint));
        }
        // A call that only looks, as a health check does, takes nothing from the others.
        if is_unidentified && !matches!(intent, Intent::Ask(Ask { hits: Some(0), .. })) {
            let mut rules = decision.limits.iter().map(|state| state.rule);
            if let Some(rule) = rules.find(|it| !it.shared && it.options.per.is_empty()) {
                metrics.identity_missing(rule);
            }
        }
    }
}
