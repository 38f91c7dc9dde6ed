//! Decides a call as far as that can be done without a store.

use super::{
    DecideError, Decision, Intent,
    answer::Bar,
    planner::{self, Planned},
    subject::{Standing, Subject},
};
use crate::telemetry::DomainMetrics;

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

        let Subject { domain, client, attributes, .. } = *subject;
        let decision = Decision {
            domain,
            client,
            tier: subject.tier_name(),
            attributes,
            bar,
            conflicts_in_shadow: subject.conflicts_in_shadow(),
            limits: Vec::new(),
            scopes: Vec::new(),
            delay: 0,
        };
        Ok(Self { decision, planned })
    }
}
