//! Says what the policy makes of a call, with no store, for `weir explain`.

use std::fmt::Display;

use itertools::Itertools;
use serde::Serialize;

use super::{Attributes, Subject, pricing::Candidates, rules};
use crate::{
    directory::parse_address,
    limit::{Calendar, Millis},
    policy::{
        Domain, Rule,
        attribute::{API_KEY, ENDPOINT, LEASE, RELEASE, REMOTE_ADDRESS, SPENT, TIER, needed_for},
    },
};

/// The client, tier, endpoints and limits that a call would get.
#[derive(Debug, Serialize)]
pub struct Explanation<'a> {
    pub domain: &'a str,
    pub client: String,
    pub tier: Option<&'a str>,
    pub endpoints: Vec<&'a str>,
    pub limits: Vec<AppliedLimit<'a>>,
    /// These tell of whatever else decides the call, or might surprise.
    pub notes: Vec<String>,
}

/// One limit that applies to the call, in words.
#[derive(Debug, Serialize)]
pub struct AppliedLimit<'a> {
    pub name: &'a str,
    /// Where the policy has it.
    pub from: String,
    pub sentence: String,
}

impl<'a> AppliedLimit<'a> {
    pub fn new(origin: impl Display, rule: &'a Rule) -> Self {
        Self { name: &rule.name, from: origin.to_string(), sentence: rule.to_string() }
    }
}

impl<'a> Explanation<'a> {
    pub fn new(domain: &'a Domain, attributes: &'a Attributes<'a>, now: Millis) -> Self {
        let subject = Subject::new(domain, attributes, None, None);
        let mut explanation = Self {
            domain: &domain.name,
            client: subject.client.to_string(),
            tier: subject.tier_name(),
            endpoints: subject.endpoint_names().collect(),
            limits: Vec::new(),
            notes: ignored_attributes(&subject, attributes),
        };
        if subject.conflicts_in_shadow() {
            let note = "The call names two different tenants. In shadow it counts for the first, \
                        and otherwise it would be refused.";
            explanation.notes.push(note.to_owned());
        }
        let has = |name| attributes.values(name).next().is_some();
        let verdict = match subject.standing().sentence() {
            Some(verdict) => verdict,
            None if has(SPENT) || has(RELEASE) => {
                "With `spent` or `release` the call is a report, so it is always allowed."
            }
            None => {
                explanation.add_limits(&subject, now);
                let has_no_price = explanation.add_prices(&subject);
                if has_no_price || !explanation.limits.is_empty() {
                    return explanation;
                }
                if subject.is_preflight() {
                    "The call is a browser's preflight, so it is free."
                } else {
                    "No limit applies, so the call is always allowed."
                }
            }
        };
        explanation.notes.push(verdict.to_owned());
        explanation
    }

    /// Says what the call pays on each priced meter. Returns true if it is refused for want of a
    /// price.
    fn add_prices(&mut self, subject: &Subject<'a>) -> bool {
        let mut has_no_price = false;
        for meter in subject.domain.meters.iter().filter(|meter| !meter.prices.is_empty()) {
            let Candidates { prices, is_unmatched, has_value } = Candidates::of(meter, subject);
            let (name, by) = (&meter.name, meter.by.as_deref().unwrap_or_default());
            let fate = match subject.is_in_shadow(None) {
                true => "pays the highest price, since the policy is in shadow",
                false => "is refused",
            };
            has_no_price |= is_unmatched && has_value;
            self.notes.push(match (is_unmatched, has_value) {
                (true, true) => {
                    format!("`{name}` has no price for the call's `{by}`, so it {fate}.")
                }
                (true, false) => {
                    let inputs = meter.inputs.iter().map(|input| &input.name).join("` or `");
                    format!("The call has no `{by}`, so if it asks for `{inputs}`, it {fate}.")
                }
                (false, _) => {
                    let highest = if prices.len() > 1 { " the highest of these:" } else { "" };
                    let prices = prices.iter().map(|price| &price.sentence).join("; ");
                    format!("In `{name}`, the call pays{highest} {prices}.")
                }
            });
        }
        has_no_price
    }

    /// Says in sentences who the client is, and which endpoints the call is to.
    pub fn introduction(&self) -> Vec<String> {
        let Self { domain, client, tier, endpoints, .. } = self;
        let tier = tier.map(|tier| format!(", in tier {tier}")).unwrap_or_default();
        let mut sentences = vec![format!("In domain {domain}, the client is {client}{tier}.")];
        if !endpoints.is_empty() {
            sentences.push(format!("The call is to endpoint {}.", endpoints.join(" and ")));
        }
        sentences
    }

    fn add_limits(&mut self, subject: &Subject<'a>, now: Millis) {
        let rules = rules::applying(subject);
        for &(origin, rule) in &rules {
            let sized = subject.rules_of_counters(rule);
            self.limits.extend(sized.into_iter().map(|rule| AppliedLimit::new(origin, rule)));
            if rule.options.shadow.on.is_none() && subject.is_in_shadow(Some(rule)) {
                self.notes.push(format!(
                    "For this client, `{}` is in shadow and refuses nothing.",
                    rule.name
                ));
            }
            self.notes.extend(describe_current_period(rule, subject.calendar(rule), now));
            for name in
                rule.options.per.iter().filter(|name| subject.counted_values(name).is_empty())
            {
                self.notes.push(format!(
                    "The call has no `{}`, so `{}` counts it by its client.",
                    needed_for(name),
                    rule.name
                ));
            }
            for network in rule.options.network_size().iter().flat_map(|&it| subject.networks(it)) {
                self.notes.push(format!("`{}` counts it in the network {network}.", rule.name));
            }
            if rule.options.statuses.is_some() && !subject.has(LEASE) {
                self.notes.push(format!(
                    "The call has no `lease`, so `{}` counts it whatever its status.",
                    rule.name
                ));
            }
        }
        let own_quota =
            rules.iter().find(|(_, rule)| rule.limit.follows_calendar() && !rule.shared);
        if let Some((_, quota)) = own_quota {
            self.notes.push(format!("Its quotas follow {}.", subject.calendar(quota)));
        }
    }
}

/// Says where a quota's period begins if it has several units, which its name does not tell.
pub fn describe_current_period(rule: &Rule, calendar: &Calendar, now: Millis) -> Option<String> {
    let period = rule.limit.rate.period;
    if !rule.limit.follows_calendar() || period.in_units().0 == 1 {
        return None;
    }
    let range = calendar.around(period, now);
    Some(format!(
        "`{}` counts in fixed periods of {period}, which do not begin at a client's first call. \
         The current one runs from {} to {}.",
        rule.name,
        calendar.show(range.start),
        calendar.show(range.end),
    ))
}

/// Writes a note for each attribute that the call brings to no effect.
fn ignored_attributes(subject: &Subject<'_>, attributes: &Attributes<'_>) -> Vec<String> {
    let reasons = [
        (API_KEY, "no tenant has that key"),
        (REMOTE_ADDRESS, "it is not an IP address"),
        (ENDPOINT, "the policy has no endpoint of that name"),
        (
            TIER,
            "it counts only if the policy defines that tier, for a `tenant` that the policy does not list",
        ),
    ];
    let is_ignored = |name: &str, value: &str| match name {
        API_KEY => subject.counted_values(name).is_empty(),
        REMOTE_ADDRESS => parse_address(value).is_none(),
        ENDPOINT => subject.domain.endpoints.names.find(value).is_none(),
        _ => subject.tier.is_none() || subject.domain.tier_names.find(value) != subject.tier,
    };
    let ignored = reasons
        .iter()
        .filter(|(name, _)| attributes.values(name).any(|value| is_ignored(name, value)));
    ignored.map(|(name, reason)| format!("The call's `{name}` is ignored: {reason}.")).collect()
}
