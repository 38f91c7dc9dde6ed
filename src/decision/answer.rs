//! A decision, and the body that tells the end client of it.

use std::cmp::Reverse;

use serde::Serialize;

use super::Attributes;
use crate::{
    counters::{Cause, Fit, Reading},
    directory::{BlockEnd, Client},
    limit::{Kind, Millis},
    policy::{BLOCKED, CONFLICTING_IDENTITY, DENIED, Domain, Rule},
    storage::system_time,
};

#[derive(Debug)]
pub struct Decision<'a> {
    pub domain: &'a Domain,
    pub client: Client<'a>,
    pub tier: Option<&'a str>,
    pub(super) attributes: &'a Attributes<'a>,
    pub(super) bar: Option<Bar>,
    /// One for each counter that the call met.
    pub limits: Vec<LimitState<'a>>,
    /// Only in an answer about usage: for each of the `limits`, which calls it applies to.
    pub scopes: Vec<String>,
    /// How long the call was held for its turn, or in a dry run would be.
    pub delay: Millis,
}

/// Why a call is refused before any limit has a say.
#[derive(Clone, Copy, Debug)]
pub(super) enum Bar {
    Denied,
    Conflicting,
    /// For so long, or for good.
    Blocked(Option<Millis>),
}

impl Bar {
    pub(super) fn blocked(end: BlockEnd) -> Self {
        let BlockEnd::At(end) = end else { return Self::Blocked(None) };
        Self::Blocked(Some(
            (end.as_millisecond() as Millis + 1).saturating_sub(system_time()).max(1),
        ))
    }
}

fn advice(wait: Option<Millis>) -> String {
    match wait.map(|wait| wait.div_ceil(1000)) {
        Some(1) => "Try again in 1 second.".to_owned(),
        Some(seconds) => format!("Try again in {seconds} seconds."),
        None => "Waiting will not help.".to_owned(),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LimitState<'a> {
    pub rule: &'a Rule,
    pub reading: Reading,
}

impl<'a> LimitState<'a> {
    /// The refusing one with the longest wait, else the one with least left. What is left of a
    /// meter, a queue or leases speaks for the call only if no limit on requests does.
    pub(super) fn binding<'s>(states: impl Iterator<Item = &'s Self>) -> Option<&'s Self> {
        states.min_by_key(|state| {
            let is_places = matches!(state.rule.limit.kind, Kind::Pace { .. } | Kind::Concurrent);
            (
                Reverse(state.reading.fit),
                state.rule.options.meter.is_some(),
                is_places,
                state.remaining(),
            )
        })
    }

    pub fn remaining(&self) -> u64 {
        self.rule.limit.size().saturating_sub(self.reading.used)
    }

    pub fn wait(&self) -> Option<Millis> {
        match self.reading.fit {
            Fit::After(wait) => Some(wait),
            Fit::Now | Fit::Never => None,
        }
    }

    fn detail(&self) -> String {
        let Rule { name, limit, options, .. } = self.rule;
        let cause = match (self.reading.fit, self.reading.cause, limit.kind) {
            (Fit::Never, ..) => "is too small for this call, which can never fit",
            (_, Cause::Cooldown, _) => "was exceeded, and is cooling down",
            (_, Cause::Share, _) => "is shared, and this call is above your share of it",
            (_, Cause::Outage, _) => "cannot be checked at the moment",
            (_, Cause::Deadline, _) => "would hold this call past its deadline",
            (_, Cause::Full, Kind::Pace { .. }) => "has a full queue",
            (_, Cause::Full, Kind::Concurrent) => "has no place free until a call ends",
            (_, Cause::Full, _) if self.remaining() > 0 => "has too little left for this call",
            (_, Cause::Full, _) => "is used up",
        };
        let advice = advice(self.wait());
        let message =
            options.message.as_ref().map(|message| format!(" {message}")).unwrap_or_default();
        format!(
            "The limit '{name}' ({}) {cause}. {advice}{message}",
            limit.describe(options.meter.as_deref())
        )
    }
}

/// RFC 9457.
#[derive(Serialize)]
pub struct Problem<'a> {
    title: &'static str,
    status: u16,
    pub detail: String,
    pub limit: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<&'a str>,
}

impl Problem<'_> {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("text and numbers can be JSON")
    }
}

impl<'a> Decision<'a> {
    pub(super) fn enforced(&self) -> impl Iterator<Item = &LimitState<'a>> {
        self.limits.iter().filter(|state| !state.reading.shadow)
    }

    /// Says whether some limit was decided without Redis.
    pub fn is_degraded(&self) -> bool {
        self.limits.iter().any(|state| state.reading.degraded)
    }

    /// The limit that speaks for the call.
    pub fn binding(&self) -> Option<&LimitState<'a>> {
        LimitState::binding(self.enforced())
    }

    /// The name of what refused the call. None if it may pass.
    pub fn refused_by(&self) -> Option<&'a str> {
        match self.bar {
            Some(Bar::Denied) => Some(DENIED),
            Some(Bar::Blocked(_)) => Some(BLOCKED),
            Some(Bar::Conflicting) => Some(CONFLICTING_IDENTITY),
            None => Self::refusing(self.enforced()),
        }
    }

    /// The name of the limit in shadow that would have refused the call.
    pub fn shadowed_by(&self) -> Option<&'a str> {
        Self::refusing(self.limits.iter().filter(|state| state.reading.shadow))
    }

    fn refusing<'s>(states: impl Iterator<Item = &'s LimitState<'a>>) -> Option<&'a str>
    where
        'a: 's,
    {
        LimitState::binding(states.filter(|state| state.reading.fit != Fit::Now))
            .map(|state| &*state.rule.name)
    }

    /// After this long, a call that was refused passes.
    pub fn wait(&self) -> Option<Millis> {
        match self.bar {
            Some(Bar::Blocked(wait)) => wait,
            _ => self.binding()?.wait(),
        }
    }

    /// Only a refusal has one.
    pub fn problem(&self) -> Option<Problem<'a>> {
        let limit = self.refused_by()?;
        let detail = match self.bar {
            Some(Bar::Denied | Bar::Blocked(_)) => {
                format!("This call is blocked. {}", advice(self.wait()))
            }
            Some(Bar::Conflicting) => {
                "This call names two different tenants. Send the key or name of only one."
                    .to_owned()
            }
            None => self.binding()?.detail(),
        };
        let retry_after = self.wait().map(|wait| wait.div_ceil(1000));
        Some(Problem {
            title: "Too Many Requests",
            status: 429,
            detail,
            limit,
            retry_after,
            help: self.domain.help.as_deref(),
        })
    }
}
