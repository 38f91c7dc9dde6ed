//! Says whether a client is being refused, why, and what would end it.

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    activity::history::TopRow,
    counters::{Cause, Fit},
    decision::{Account, Barrier, CounterValues, Forecast, LimitState, Obstacle},
    directory::{Block, Client, TIER_PREFIX},
    limit::{
        Kind, Millis,
        wait::{describe_wait, duration},
    },
    policy::{
        BLOCKED, CONFLICTING_IDENTITY, DENIED, Domain, KeyHash, NO_PRICE, Rule, Selector,
        SizeSource,
    },
    replay::words::{amount_of, counted},
    storage::system_time,
};

/// This names the cause that comes first where a tenant is asked for by a key that it has revoked.
const REVOKED_KEY: &str = "revoked-key";

/// What the verdict on a client comes to.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum VerdictState {
    Refused,
    /// Some of its past calls would be refused again, but nothing shows that it still makes them.
    WasRefused,
    /// It was asked for by a key that it has revoked.
    Revoked,
    Allowed,
    /// Its next call would pass, but nothing shows that there is such a tenant.
    Unseen,
    /// The store does not answer, or has kept too little to tell.
    Unknown,
}

/// Whether a client is being refused, and by what.
#[derive(Serialize)]
pub struct ClientVerdict {
    state: VerdictState,
    /// This sentence follows the client's name.
    headline: String,
    detail: String,
    causes: Vec<RefusalCause>,
}

/// One thing that refuses the client.
#[derive(Serialize)]
struct RefusalCause {
    /// Its refusals are reported under this name.
    limit: String,
    /// It refuses even a plain request, and not only some calls.
    all_calls: bool,
    /// This is when it last refused a call, if nothing shows that such calls are still made.
    last_refused_at: Option<Timestamp>,
    retry_after_ms: Option<Millis>,
    /// This picks the values whose size refuses the call, if that is not the whole limit's size.
    r#where: Option<String>,
    headline: String,
    detail: String,
    remedies: Vec<&'static str>,
    /// This names the subject and the endpoint of the block that `unblock` would end.
    block: Option<Value>,
}

/// What the verdict on one client goes by.
pub struct Evidence<'a> {
    pub account: &'a Account<'a>,
    pub subject: &'a str,
    pub is_tenant: bool,
    /// The client is listed, or has left a trace.
    pub is_known: bool,
    pub forecast: Forecast,
    /// These are its refusals of the last hour, or None if they cannot be read.
    pub refusals: Option<&'a [TopRow]>,
    /// Some of its refused calls were kept, and could be tried again.
    pub has_samples: bool,
    /// A limit on its network refused one of those, which is listed under that network.
    pub was_refused_with_network: bool,
}

impl ClientVerdict {
    pub fn new(evidence: &Evidence<'_>) -> Self {
        let obstacles = evidence.forecast.obstacles.iter();
        let causes = obstacles.map(|obstacle| RefusalCause::new(evidence, obstacle)).collect_vec();
        let (state, headline, detail) = match causes.first() {
            Some(first) if first.last_refused_at.is_none() => {
                (VerdictState::Refused, first.headline.clone(), first.detail.clone())
            }
            Some(first) if evidence.forecast.failure.is_none() => {
                let detail = format!("A plain request passes now. {}", first.detail);
                (VerdictState::WasRefused, first.headline.clone(), detail)
            }
            _ => {
                let (state, headline, detail) = without_cause(evidence);
                (state, headline.into(), detail)
            }
        };
        Self { state, headline, detail, causes }
    }

    /// Puts first that the key by which the tenant was found is no longer its own.
    pub fn for_revoked_key(mut self, domain: &Domain, key: KeyHash) -> Self {
        let instead = if domain.unknown_keys_are_clients {
            format!("are those of the client `{}`", Client::of_key(key))
        } else {
            "are anonymous, and are limited by their address".to_owned()
        };
        let others = if self.causes.is_empty() {
            format!(" The tenant itself {}", self.headline)
        } else {
            String::new()
        };
        let headline = "no longer has this key: it is revoked.".to_owned();
        let detail = format!("Calls with it {instead}. Adding it again brings it back.{others}");
        let cause = RefusalCause::without_remedy(REVOKED_KEY, None, "", "", detail.clone());
        self.causes.insert(0, RefusalCause { headline: headline.clone(), ..cause });
        Self { state: VerdictState::Revoked, headline, detail, causes: self.causes }
    }

    pub fn is_unseen(&self) -> bool {
        self.state == VerdictState::Unseen
    }
}

/// Gives the state, the headline and the detail for a client that nothing is known to refuse now.
fn without_cause(evidence: &Evidence<'_>) -> (VerdictState, &'static str, String) {
    let Some(refusals) = evidence.refusals.filter(|_| evidence.forecast.failure.is_none()) else {
        let detail = "Its usage and its refusals cannot be read, since the store does not answer.";
        return (VerdictState::Unknown, "cannot be checked now.", detail.into());
    };
    let is_exempt = evidence.account.is_exempt();
    match refusal_summary(refusals) {
        Some(summary) if !evidence.has_samples && !is_exempt => {
            let detail = format!("{summary} None of those calls was kept to be tried again.");
            (VerdictState::Unknown, "may still be refused.", detail)
        }
        Some(summary) => (VerdictState::Allowed, "is not being refused now.", summary),
        None if evidence.was_refused_with_network => {
            let detail = "A limit on its network refused it lately. `weir top` lists that network.";
            (VerdictState::Allowed, "is not being refused now.", detail.into())
        }
        None if is_exempt => {
            let detail = "It is on the policy's `allow` list, so no limit applies to it.";
            (VerdictState::Allowed, "is not being refused.", detail.into())
        }
        None if evidence.is_tenant && !evidence.is_known => {
            let detail = "Neither the policy nor the directory lists it, and it has no usage and no refusals.";
            (VerdictState::Unseen, "is not a tenant that Weir knows.", detail.into())
        }
        None => {
            let detail = "None of its calls were refused in the last hour.";
            (VerdictState::Allowed, "is not being refused.", detail.into())
        }
    }
}

/// Sums up the refusals of the last hour in a sentence, if there were any.
fn refusal_summary(refusals: &[TopRow]) -> Option<String> {
    let by_limit = refusals.iter().map(|row| (&*row.limit, row.value)).into_grouping_map().sum();
    let (&limit, _) = by_limit.iter().max_by_key(|&(name, calls)| (calls, name))?;
    let cause = match limit {
        BLOCKED => "a block".to_owned(),
        DENIED => "the deny list".to_owned(),
        limit => format!("`{limit}`"),
    };
    let calls = counted(by_limit.values().sum(), "call");
    let mostly = if by_limit.len() > 1 { "most often " } else { "" };
    Some(format!("It had {calls} refused in the last hour, {mostly}by {cause}."))
}

impl RefusalCause {
    fn new(evidence: &Evidence<'_>, obstacle: &Obstacle) -> Self {
        let &Obstacle { ref barrier, is_general, last_met } = obstacle;
        let reason = match barrier {
            Barrier::Denied { address, endpoint } => {
                let (scope, what) = match (address, endpoint) {
                    (Some(address), _) => (format!(" from `{address}`"), "that address"),
                    (None, Some(endpoint)) => (format!(" on `{endpoint}`"), "that endpoint"),
                    (None, None) => (String::new(), "it"),
                };
                let detail = "Only a change to the policy file ends this.".into();
                let cause = format!("{what} is on the deny list");
                Self::without_remedy(DENIED, last_met, &scope, &cause, detail)
            }
            Barrier::Blocked { subject, block } => {
                Self::of_block(evidence, last_met, subject, block)
            }
            Barrier::Conflict => {
                let cause = "it named two tenants, or had keys of two";
                let detail = "Such a call is always refused. It must send only one.".into();
                Self::without_remedy(CONFLICTING_IDENTITY, last_met, "", cause, detail)
            }
            Barrier::NoPrice => {
                let detail = "`weir explain` shows the price that a call gets.".into();
                Self::without_remedy(
                    NO_PRICE,
                    last_met,
                    "",
                    "the policy had no price for it",
                    detail,
                )
            }
            Barrier::Limit { rule, reading, amount, values } => {
                let state = LimitState { rule, reading: *reading };
                Self::of_limit(evidence, &state, *amount, obstacle).with_values(rule, values)
            }
        };
        Self { all_calls: is_general, ..reason }
    }

    /// Adds which of a limit's counters refuses the call, and who has set its size.
    fn with_values(mut self, rule: &Rule, values: &CounterValues) -> Self {
        if !values.is_empty() {
            self.detail = format!("This is for `{values}`. {}", self.detail);
        }
        if rule.source == SizeSource::SelfService {
            self.detail.push_str(" The tenant has set this size itself, through self-service.");
        }
        Self { r#where: rule.selector.as_ref().map(Selector::to_string), ..self }
    }

    /// Makes a cause with no remedy and no wait. Its headline is built from `scope` and `cause`.
    fn without_remedy(
        limit: &str,
        last_met: Option<Millis>,
        scope: &str,
        cause: &str,
        detail: String,
    ) -> Self {
        let headline = match last_met {
            Some(at) => {
                let ago = duration(system_time().saturating_sub(at));
                format!("had a call refused{scope} {ago} ago: {cause}.")
            }
            None => format!("is being refused{scope}: {cause}."),
        };
        Self {
            limit: limit.into(),
            all_calls: false,
            last_refused_at: last_met.and_then(|at| Timestamp::from_millisecond(at as i64).ok()),
            retry_after_ms: None,
            r#where: None,
            headline,
            detail,
            remedies: Vec::new(),
            block: None,
        }
    }

    fn of_block(
        evidence: &Evidence<'_>,
        last_met: Option<Millis>,
        subject: &str,
        block: &Block,
    ) -> Self {
        let on = block.endpoint.as_ref().map(|name| format!(" on `{name}`")).unwrap_or_default();
        let (scope, what) = match subject.strip_prefix(TIER_PREFIX) {
            Some(tier) => (on, format!("tier `{tier}`")),
            None if subject == evidence.subject => (on, "it".into()),
            None => {
                let is_network = matches!(Client::parse(subject), Ok(Client::Network(_)));
                let what = if is_network { "that network" } else { "that address" };
                (format!(" from `{subject}`{on}"), what.into())
            }
        };
        let wait = block
            .until
            .map(|end| end.duration_since(Timestamp::now()).as_millis().max(1) as Millis);
        let end = block.until.map(|end| end.as_millisecond() as Millis);
        let end = wait.zip(end).map(|(wait, end)| format!("ends {}", describe_wait(wait, end)));
        let end = end.as_deref().unwrap_or("has no end");
        let why = if block.reason.is_empty() { "" } else { " Reason: " };
        let detail = format!("The block {end}.{why}{}", block.reason);
        Self {
            retry_after_ms: wait,
            remedies: vec!["unblock"],
            block: Some(json!({ "subject": subject, "endpoint": block.endpoint })),
            ..Self::without_remedy(BLOCKED, last_met, &scope, &format!("{what} is blocked"), detail)
        }
    }

    fn of_limit(
        evidence: &Evidence<'_>,
        state: &LimitState<'_>,
        amount: u64,
        obstacle: &Obstacle,
    ) -> Self {
        let LimitState { rule, reading } = *state;
        let trouble = match (reading.cause, rule.limit.kind) {
            _ if state.is_too_small() => "is too small for the call",
            (Cause::Cooldown, _) => "has put it in a cooldown",
            (Cause::Share, _) => "is running short, and it is above its share",
            (Cause::CutOff, _) => "is held to this region's share, since another is cut off",
            (Cause::Priority, _) => "is running short, and higher priorities go first",
            (Cause::Shrunk, _) => "has shrunk, since its backend is slow or failing",
            (Cause::Deadline, _) => "would hold the call past its deadline",
            (_, Kind::Pace { .. }) => "has a full queue",
            (_, Kind::Concurrent) => "has no place free",
            _ if state.remaining() > 0 => "has too little left",
            _ => "is used up",
        };
        let shared = if rule.shared { "shared " } else { "" };
        let cause = format!("the {shared}limit `{}` {trouble}", rule.name);
        let asked = (amount > 1).then(|| {
            let notation = &rule.options.notation;
            let meter = rule.options.meter.as_ref().filter(|_| !notation.is_money());
            let meter = meter.map(|it| format!(" {it}")).unwrap_or_default();
            let [amount, left] = [amount, state.remaining()].map(|it| amount_of(it, notation));
            format!(" A call asks for {amount}{meter}, with {left} left.")
        });
        let is_past = obstacle.last_met.is_some();
        let next = if amount > 1 || is_past { "Such a call" } else { "The next call" };
        let when = state.wait().map(|wait| describe_wait(wait, reading.at + wait));
        let advice = match (when, rule.limit.kind) {
            (None, _) if rule.limit.is_balance() => "It needs more credit.".to_owned(),
            (None, _) if is_past => "Such a call can never pass.".to_owned(),
            (None, _) => "Waiting will not help.".to_owned(),
            (Some(when), Kind::Concurrent) => {
                format!("{next} can pass once a lease is released, or else {when}.")
            }
            (Some(when), _) => format!("{next} can pass {when}."),
        };
        let verb = if rule.limit.is_balance() { "is" } else { "allows" };
        let detail = format!("It {verb} {rule}.{} {advice}", asked.unwrap_or_default());
        let scope = if obstacle.is_general { String::new() } else { scope(rule) };
        Self {
            retry_after_ms: state.wait(),
            remedies: remedies(evidence, state),
            ..Self::without_remedy(&rule.name, obstacle.last_met, &scope, &cause, detail)
        }
    }
}

/// Says which calls a limit applies to, as in " on `export` for some `user`".
fn scope(rule: &Rule) -> String {
    let options = &rule.options;
    let endpoints = options.endpoints.iter().map(|(_, name)| name).join("` or `");
    let parts = [
        (!endpoints.is_empty()).then(|| format!(" on `{endpoints}`")),
        (!options.per.is_empty()).then(|| format!(" for some `{}`", options.per.join("` and `"))),
        (rule.shared && endpoints.is_empty() && !options.costs.is_empty())
            .then(|| " on some endpoints".to_owned()),
        (!options.matches.is_empty() && options.per.is_empty())
            .then(|| format!(" when {}", options.matches.iter().join(" and "))),
    ];
    parts.into_iter().flatten().collect()
}

/// Lists the changes that would let the call pass, the most fitting last.
fn remedies(
    evidence: &Evidence<'_>,
    LimitState { rule, reading }: &LimitState<'_>,
) -> Vec<&'static str> {
    if rule.limit.is_balance() {
        return if evidence.is_tenant { vec!["credit"] } else { Vec::new() };
    }
    // A cooldown runs its course whatever the limit's size.
    let can_grow = evidence.is_tenant && !rule.shared && reading.cause != Cause::Cooldown;
    let can_grow = can_grow && rule.source != SizeSource::SelfService;
    let has_better_tier = evidence.account.has_better_tier(rule);
    let remedies = [
        ("reset", reading.fit != Fit::Never && evidence.account.can_reset(rule)),
        ("override", can_grow),
        ("tier", can_grow && has_better_tier),
    ];
    remedies.into_iter().filter(|&(_, helps)| helps).map(|(name, _)| name).collect()
}
