//! A decision, and the body that tells the end client of a refusal.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Attributes, Call, Intent, pricing::PricedParts};
use crate::{
    activity::Verdict,
    counters::{Cause, Fit, Reading},
    directory::{BlockEnd, Client, parse_address},
    limit::{Kind, Millis, WHOLE, is_endless, wait::describe_wait},
    policy::{
        BLOCKED, CONFLICTING_IDENTITY, DENIED, Domain, NO_PRICE, Rule, attribute::REMOTE_ADDRESS,
    },
    storage::system_time,
};

/// The answer to a call, which each front end puts in its own protocol.
#[derive(Debug)]
pub struct Decision<'a> {
    pub domain: &'a Domain,
    pub client: Client<'a>,
    pub tier: Option<&'a str>,
    pub(super) attributes: &'a Attributes<'a>,
    pub(super) bar: Option<Bar<'a>>,
    /// This names what would bar the call, if the policy were not in shadow.
    pub(super) bar_in_shadow: Option<&'static str>,
    /// The call's intent with its costs added, if it has any.
    pub(super) priced: Option<Box<Intent<'a>>>,
    /// Only an estimate or its settlement has these.
    pub(super) parts: PricedParts<'a>,
    /// There is one state for each counter that the call met.
    pub limits: Vec<LimitState<'a>>,
    /// For each of the `limits`, this says which calls it applies to. Only an answer about usage
    /// has it.
    pub scopes: Vec<String>,
    /// How long the call was held for its turn, or in a dry run would be.
    pub delay: Millis,
}

/// Why a call is refused before any limit has a say.
#[derive(Clone, Copy, Debug)]
pub(super) enum Bar<'a> {
    Denied,
    Conflicting,
    /// A block holds for this long yet, or with None for good.
    Blocked(Option<Millis>),
    /// No price matches the call's value of this attribute.
    NoPrice {
        by: &'a str,
    },
}

impl Bar<'_> {
    pub(super) fn blocked(end: BlockEnd) -> Self {
        let BlockEnd::At(end) = end else { return Self::Blocked(None) };
        Self::Blocked(Some(
            (end.as_millisecond() as Millis + 1).saturating_sub(system_time()).max(1),
        ))
    }
}

fn advice(wait: Option<Millis>, now: Millis) -> String {
    match wait {
        Some(wait) => {
            format!("Try again {}.", describe_wait(wait, (now + wait).next_multiple_of(1000)))
        }
        None => "Waiting will not help.".to_owned(),
    }
}

/// A rule, and how its counter stands after the call.
#[derive(Clone, Copy, Debug)]
pub struct LimitState<'a> {
    pub rule: &'a Rule,
    pub reading: Reading,
}

impl<'a> LimitState<'a> {
    /// Pairs a rule with its reading. To the store, a balance is a quota that ends some day, but
    /// nobody is told to wait for that.
    pub(super) fn new(rule: &'a Rule, mut reading: Reading) -> Self {
        if rule.limit.is_balance() {
            reading.full_in = 0;
            if matches!(reading.fit, Fit::After(wait) if is_endless(wait)) {
                reading.fit = Fit::Never;
            }
        }
        Self { rule, reading }
    }

    /// Says whether the call can never fit because of its own size.
    pub fn is_too_small(&self) -> bool {
        self.reading.fit == Fit::Never && !self.rule.limit.is_balance()
    }

    /// Picks the state that speaks for the call: the refusing one with the longest wait, or else
    /// the one with least left. What is left of a meter, a queue or leases counts only if there is
    /// no limit on requests.
    pub(super) fn binding<'s>(states: impl Iterator<Item = &'s Self>) -> Option<&'s Self> {
        states.min_by_key(|state| {
            let counts_places =
                matches!(state.rule.limit.kind, Kind::Pace { .. } | Kind::Concurrent);
            (
                Reverse(state.reading.fit),
                state.rule.options.meter.is_some(),
                counts_places,
                state.remaining(),
            )
        })
    }

    pub fn remaining(&self) -> u64 {
        self.rule.limit.size().saturating_sub(self.reading.used)
    }

    /// Gives the limit's count, or the part of it that a pool which adapts has now.
    pub fn present_count(&self) -> u64 {
        let kept =
            u128::from(self.rule.limit.rate.count) * u128::from(WHOLE - self.reading.shrunk_by);
        kept.div_ceil(WHOLE.into()) as u64
    }

    /// Gives what was used before the call. `reading.used` is what is used after it.
    pub fn used_before(&self) -> u64 {
        self.reading.used.saturating_add_signed(-self.reading.change)
    }

    /// Gives how far the usage is above the limit's size.
    pub fn overage(&self) -> u64 {
        self.reading.used.saturating_sub(self.rule.limit.size())
    }

    /// Gives the overage that the call has added under a soft limit, and 0 under any other. It is
    /// negative where a settlement or a refund has taken some back.
    pub fn added_overage(&self) -> i64 {
        let before = self.used_before().saturating_sub(self.rule.limit.size());
        if self.rule.options.soft { self.overage() as i64 - before as i64 } else { 0 }
    }

    /// Says how long it is until the call fits, if it does not fit now and some day will.
    pub fn wait(&self) -> Option<Millis> {
        match self.reading.fit {
            Fit::After(wait) => Some(wait),
            Fit::Now | Fit::Never => None,
        }
    }

    /// Tells the end client why this limit has refused the call.
    fn detail(&self) -> String {
        let Rule { name, limit, options, .. } = self.rule;
        let cause = match (self.reading.cause, limit.kind) {
            _ if self.is_too_small() => "is too small for this call, which can never fit",
            (Cause::Cooldown, _) => "was exceeded, and is cooling down",
            (Cause::Share, _) => "is shared, and this call is above your share of it",
            (Cause::Outage | Cause::CutOff, _) => "cannot be checked at the moment",
            (Cause::Priority, _) => "is running short, and calls of a higher priority go first",
            (Cause::Shrunk, _) => "has been lowered while the service is overloaded",
            (Cause::Deadline, _) => "would hold this call past its deadline",
            (Cause::Full, Kind::Pace { .. }) => "has a full queue",
            (Cause::Full, Kind::Concurrent) => "has no place free until a call ends",
            (Cause::Full, _) if self.remaining() > 0 => "has too little left for this call",
            (Cause::Full, _) => "is used up",
        };
        let advice = match self.wait() {
            None if limit.is_balance() => "It needs more credit.".to_owned(),
            wait => advice(wait, self.reading.at),
        };
        let message =
            options.message.as_ref().map(|message| format!(" {message}")).unwrap_or_default();
        if options.is_hidden() {
            return format!("A limit has refused this call. {advice}{message}");
        }
        format!("The limit '{name}' ({}) {cause}. {advice}{message}", self.rule.describe_limit())
    }
}

/// The body of a refusal, as RFC 9457 defines it.
#[derive(Serialize)]
pub struct ProblemDetails<'a> {
    title: &'static str,
    status: u16,
    pub detail: String,
    pub limit: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_id: Option<&'a str>,
}

impl ProblemDetails<'_> {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("text and numbers can be JSON")
    }
}

impl<'a> Decision<'a> {
    /// Gives the intent of the call that was decided, with what it costs on each priced meter.
    pub fn intent<'s>(&'s self, call: &'s Call<'s>) -> &'s Intent<'s> {
        self.priced.as_deref().unwrap_or(&call.intent)
    }

    /// Gives the states of the limits that are not in shadow.
    pub(super) fn enforced(&self) -> impl Iterator<Item = &LimitState<'a>> {
        self.limits.iter().filter(|state| !state.reading.shadow)
    }

    /// Says whether some limit was decided without Redis.
    pub fn is_degraded(&self) -> bool {
        self.limits.iter().any(|state| state.reading.degraded)
    }

    /// Says whether a call that has passed with a lease and these `hits` holds anything that its
    /// release may give back.
    pub fn expects_release(&self, hits: Option<u64>) -> bool {
        self.limits.iter().any(|LimitState { rule, reading }| {
            let takes = rule.limit.kind == Kind::Concurrent || hits > Some(0);
            rule.needs_lease() && takes && reading.fit == Fit::Now
        })
    }

    /// Gives the limit that speaks for the call.
    pub fn binding(&self) -> Option<&LimitState<'a>> {
        LimitState::binding(self.enforced())
    }

    /// Gives the limit that speaks for the call among those that the end client may hear of. A call
    /// that a hidden limit refuses has none.
    pub fn shown_binding(&self) -> Option<&LimitState<'a>> {
        let is_shown = |state: &&LimitState<'a>| !state.rule.options.is_hidden();
        let states = self.enforced().filter(|state| is_shown(state) || state.reading.refuses());
        LimitState::binding(states).filter(is_shown)
    }

    /// Gives the name under which the call is listed if this limit refuses it. That is its client,
    /// or its network where all the clients of a network are counted together.
    pub(super) fn listed_as(&self, limit: &str) -> Client<'a> {
        let rule = self.limits.iter().map(|state| state.rule).find(|rule| *rule.name == *limit);
        let network = rule.and_then(Rule::shared_by).and_then(|size| {
            Some(size.around(self.attributes.values(REMOTE_ADDRESS).find_map(parse_address)?))
        });
        network.map_or(self.client, Client::of_network)
    }

    /// Gives the name of what refused the call, or None if it may pass.
    pub fn refused_by(&self) -> Option<&'a str> {
        match self.bar {
            Some(Bar::Denied) => Some(DENIED),
            Some(Bar::Blocked(_)) => Some(BLOCKED),
            Some(Bar::Conflicting) => Some(CONFLICTING_IDENTITY),
            Some(Bar::NoPrice { .. }) => Some(NO_PRICE),
            None => Self::refusing(self.enforced()),
        }
    }

    /// Gives the call's verdict, and the name of what refused it or in shadow would have.
    pub fn verdict(&self) -> (Verdict, Option<&'a str>) {
        if let Some(limit) = self.refused_by() {
            return (Verdict::Limited, Some(limit));
        }
        let in_shadow = self.limits.iter().filter(|state| state.reading.shadow);
        let limit = self.bar_in_shadow.or_else(|| Self::refusing(in_shadow));
        (if limit.is_some() { Verdict::Shadow } else { Verdict::Allowed }, limit)
    }

    fn refusing<'s>(states: impl Iterator<Item = &'s LimitState<'a>>) -> Option<&'a str>
    where
        'a: 's,
    {
        LimitState::binding(states.filter(|state| state.reading.fit != Fit::Now))
            .map(|state| &*state.rule.name)
    }

    /// Says how long a call that was refused must wait before it passes.
    pub fn wait(&self) -> Option<Millis> {
        match self.bar {
            Some(Bar::Blocked(wait)) => wait,
            _ => self.binding()?.wait(),
        }
    }

    /// Gives the body of the answer, which only a refusal has.
    pub fn problem(&self) -> Option<ProblemDetails<'a>> {
        let limit = self.refused_by()?;
        let detail = match self.bar {
            Some(Bar::Denied | Bar::Blocked(_)) => {
                format!("This call is blocked. {}", advice(self.wait(), system_time()))
            }
            Some(Bar::Conflicting) => {
                "This call names two different tenants. Send the key or name of only one."
                    .to_owned()
            }
            Some(Bar::NoPrice { by }) => {
                format!("There is no price for this call's '{by}'. Name one that is offered.")
            }
            None => self.binding()?.detail(),
        };
        let retry_after = self.wait().map(|wait| wait.div_ceil(1000));
        Some(ProblemDetails {
            title: "Too Many Requests",
            status: 429,
            detail,
            limit,
            retry_after,
            help: self.domain.help.as_deref(),
            request_id: self.attributes.request_id(),
        })
    }
}
