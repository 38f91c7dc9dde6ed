//! A call as far as it can be decided without a store.

use super::{
    DecideError, Decision, Intent,
    answer::Bar,
    planner::{self, Planned},
    subject::{Standing, Subject},
};
use crate::{policy::CONFLICTING_IDENTITY, telemetry::DomainMetrics};

pub struct Prepared<'a> {
    /// With no limits in it yet.
    pub decision: Decision<'a>,
    /// Empty where no limit has a say.
    pub planned: Planned<'a>,
    /// What would have barred the call, were the policy not in shadow.
    pub shadowed_by: Option<&'static str>,
}

impl<'a> Prepared<'a> {
    pub fn new(
        subject: &Subject<'a>,
        intent: &Intent<'_>,
        metrics: &DomainMetrics,
    ) -> Result<Self, DecideError> {
        let asks = matches!(intent, Intent::Ask(_));
        let (mut bar, mut planned) = (None, Planned::default());
        match subject.standing() {
            Standing::Denied if asks => bar = Some(Bar::Denied),
            Standing::Blocked(end) if asks => bar = Some(Bar::blocked(end)),
            Standing::Conflicting if asks => bar = Some(Bar::Conflicting),
            Standing::Conflicting | Standing::Exempt => {}
            // A client that has just been denied still reports what it used and held.
            Standing::Counted | Standing::Denied | Standing::Blocked(_) => {
                planned = planner::plan(subject, intent, metrics)?
            }
        }
        let shadowed_by = subject.conflicts_in_shadow().then_some(CONFLICTING_IDENTITY);
        let Subject { domain, client, attributes, .. } = *subject;
        let decision = Decision {
            domain,
            client,
            tier: subject.tier_name(),
            attributes,
            bar,
            limits: Vec::new(),
            scopes: Vec::new(),
            delay: 0,
        };
        Ok(Self { decision, planned, shadowed_by })
    }
}
