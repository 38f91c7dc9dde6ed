//! Describes a refused call for `weir refusals`, with no secret in what it says.

use std::{collections::BTreeMap, ptr};

use itertools::Itertools;

use super::{Decision, LimitState, Limiter, Subject};
use crate::{
    activity::refusals::{RefusalDetails, RefusalTopic, RefusalUsage},
    counters::Cause,
    directory::Client,
    policy::KeyHash,
};

/// A longer value of an attribute is cut short.
const MAX_VALUE_CHARS: usize = 100;

impl Limiter {
    /// Lists a refused call under this client.
    pub(super) fn list_refusal(
        &self,
        client: Client<'_>,
        limit: &str,
        subject: &Subject<'_>,
        decision: &Decision<'_>,
    ) {
        let (domain, endpoint) = (&subject.domain.name, subject.endpoint_names().next());
        let topic = RefusalTopic { domain, class: client.class(), client, limit, endpoint };
        self.metrics.activity.refusal_recorder.add(topic, || describe(subject, decision));
    }
}

fn describe(subject: &Subject<'_>, decision: &Decision<'_>) -> RefusalDetails {
    let binding = decision.binding();
    let place = binding.and_then(|it| decision.limits.iter().position(|other| ptr::eq(other, it)));
    RefusalDetails {
        usage: binding.map(usage),
        per: place.map(|place| shown_values(subject, decision, place)).unwrap_or_default(),
        request_id: subject.attributes.request_id().map(Into::into),
    }
}

fn usage(state: &LimitState<'_>) -> RefusalUsage {
    let LimitState { rule, reading } = state;
    let (used, size) = (reading.used, rule.limit.size());
    let whole = rule.options.notation.show_with_meter(size, rule.options.meter.as_deref());
    let cause = match reading.cause {
        _ if state.is_too_small() && size > 0 => ", too large a call",
        Cause::Full | Cause::Outage => "",
        Cause::CutOff => ", while a region was cut off",
        Cause::Priority => ", the rest kept for higher priorities",
        Cause::Shrunk => ", while the pool had shrunk",
        Cause::Cooldown => ", in a cooldown",
        Cause::Share => ", above its share",
        Cause::Deadline => ", past its deadline",
    };
    let outage = if reading.degraded { ", without Redis" } else { "" };
    RefusalUsage { used, size, text: format!("{} of {whole}{cause}{outage}", rule.show(used)) }
}

/// Gives the `per` values of the counter at this place among the decision's limits, each with its
/// name. There are none if the call lacks one of the attributes.
pub(super) fn per_values<'a>(
    subject: &Subject<'_>,
    decision: &Decision<'a>,
    place: usize,
) -> Vec<(&'a str, String)> {
    let rule = decision.limits[place].rule;
    let names = rule.options.per.iter().map(|name| &**name);
    // A rule's counters are in the order in which the planner has combined their values.
    let earlier = decision.limits[..place].iter().filter(|state| state.rule.number == rule.number);
    let lists = names.clone().map(|name| subject.counted_values(name)).collect_vec();
    let is_only_one = lists.iter().all(|list| list.len() == 1);
    let combinations = lists.into_iter().multi_cartesian_product();
    let mut counted = combinations.filter(|texts| is_only_one || subject.counts(rule, texts));
    let values = counted.nth(earlier.count()).unwrap_or_default();
    names.zip(values.into_iter().map(Into::into)).collect()
}

/// Gives the same values as they may be shown. A secret one is given by the start of its hash.
pub(super) fn shown_values(
    subject: &Subject<'_>,
    decision: &Decision<'_>,
    place: usize,
) -> BTreeMap<String, String> {
    let show = |(name, value): (&str, String)| {
        let shown = if subject.domain.is_secret(name) {
            format!("sha256:{}", KeyHash::of(value.as_bytes()).short())
        } else if let Some((end, _)) = value.char_indices().nth(MAX_VALUE_CHARS) {
            format!("{}…", &value[..end])
        } else {
            value
        };
        (name.to_owned(), shown)
    };
    per_values(subject, decision, place).into_iter().map(show).collect()
}
