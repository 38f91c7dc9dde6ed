//! A decision as plain values, which are the same for a domain in either format.

use std::sync::Arc;

use serde::Serialize;

use super::{Decision, LimitState};
use crate::{
    activity::Verdict,
    counters::{Cause, Fit},
    directory::Client,
    limit::{Millis, Notation},
};

/// What became of a call. It outlives the call, so that `weir test` can compare and show it.
pub struct DecisionSummary {
    pub verdict: Verdict,
    /// The name of what refused the call, or in shadow would have.
    pub by: Option<String>,
    /// The name of the limit that speaks for the call.
    pub binding: Option<String>,
    /// How long a refused call must wait, or None if waiting will not help.
    pub wait: Option<Millis>,
    /// How long a paced call is held.
    pub delay: Millis,
    pub limits: Vec<LimitUsage>,
}

/// One counter as a call has left it.
#[derive(Serialize)]
pub struct LimitUsage {
    pub name: String,
    /// Where the policy has it.
    pub from: String,
    pub sentence: String,
    pub size: u64,
    pub used: u64,
    pub remaining: u64,
    /// Why the limit refuses the call, where its usage does not show that.
    pub cause: Option<&'static str>,
    pub meter: Option<Arc<str>>,
    /// How these amounts are written.
    pub notation: Notation,
}

impl Decision<'_> {
    pub fn summary(&self) -> DecisionSummary {
        let tenant = match self.client {
            Client::Tenant(name) => self.domain.tenants.get(name),
            _ => None,
        };
        let tier = self.tier.and_then(|tier| self.domain.tier_names.find(tier));
        let usage = |state @ LimitState { rule, reading }: &LimitState<'_>| {
            let written = self.domain.rule_for(tenant, tier, &rule.name);
            LimitUsage {
                name: rule.name.to_string(),
                from: written.map(|(origin, _)| origin.to_string()).unwrap_or_default(),
                sentence: rule.to_string(),
                size: rule.limit.size(),
                used: reading.used,
                remaining: state.remaining(),
                cause: match reading.cause {
                    _ if reading.fit == Fit::Now => None,
                    Cause::Cooldown => Some("the client is cooling down"),
                    Cause::Share => Some("the client is above its share"),
                    Cause::Deadline => Some("the call's turn is too far off"),
                    Cause::CutOff => Some("another region is cut off"),
                    Cause::Priority => Some("the rest is kept for higher priorities"),
                    Cause::Shrunk => Some("the pool has shrunk"),
                    Cause::Full | Cause::Outage => None,
                },
                meter: rule.options.meter.clone(),
                notation: rule.options.notation.clone(),
            }
        };
        let (verdict, by) = self.verdict();
        DecisionSummary {
            verdict,
            by: by.map(Into::into),
            binding: self.binding().map(|state| state.rule.name.to_string()),
            wait: self.wait(),
            delay: self.delay,
            limits: self.limits.iter().map(usage).collect(),
        }
    }
}
