//! Decides a call as far as that can be done without a store.

use super::{
    DecideError, Decision, Intent,
    answer::Bar,
    planner::{self, Planned},
    pricing::Pricing,
    subject::{Standing, Subject},
};
use crate::{
    policy::{CONFLICTING_IDENTITY, NO_PRICE},
    telemetry::DomainMetrics,
};

/// What is known of a call before the store is asked.
pub struct Prepared<'a> {
    /// The decision has no limits in it yet.
    pub decision: Decision<'a>,
    /// The counters to ask the store about. There are none where no limit has a say.
    pub planned: Planned<'a>,
}

impl<'a> Prepared<'a> {
    pub fn new(
        subject: &Subject<'a>,
        intent: &Intent<'a>,
        metrics: &DomainMetrics,
    ) -> Result<Self, DecideError> {
        Self::with_pricing(subject, intent, Pricing::new(subject, intent), metrics)
    }

    /// With the default `pricing`, the intent is taken to have its costs in it already.
    pub fn with_pricing(
        subject: &Subject<'a>,
        intent: &Intent<'_>,
        pricing: Pricing<'a>,
        metrics: &DomainMetrics,
    ) -> Result<Self, DecideError> {
        let mut bar_in_shadow = subject.conflicts_in_shadow().then_some(CONFLICTING_IDENTITY);
        let asks = matches!(intent, Intent::Ask(_));
        let (mut bar, mut planned) = (None, Planned::default());
        match subject.standing() {
            Standing::Denied if asks => bar = Some(Bar::Denied),
            Standing::Blocked(end) if asks => bar = Some(Bar::blocked(end)),
            Standing::Conflicting if asks => bar = Some(Bar::Conflicting),
            Standing::Conflicting | Standing::Exempt => {}
            Standing::Counted if pricing.unmatched.is_some() && !subject.is_in_shadow(None) => {
                bar = pricing.unmatched.map(|by| Bar::NoPrice { by })
            }
            // A client that has just been denied still reports what it used and held.
            Standing::Counted | Standing::Denied | Standing::Blocked(_) => {
                let intent = pricing.intent.as_deref().unwrap_or(intent);
                planned = planner::plan(subject, intent, metrics)?;
                pricing.add_parts(&mut planned);
                bar_in_shadow = bar_in_shadow.or(pricing.unmatched.and(Some(NO_PRICE)));
            }
        }

        let Subject { domain, client, attributes, .. } = *subject;
        let decision = Decision {
            domain,
            client,
            tier: subject.tier_name(),
            attributes,
            bar,
            bar_in_shadow,
            priced: pricing.intent,
            parts: pricing.parts,
            limits: Vec::new(),
            scopes: Vec::new(),
            delay: 0,
        };
        Ok(Self { decision, planned })
    }
}
