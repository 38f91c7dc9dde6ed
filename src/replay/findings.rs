//! Turns a replay's tally into its findings, which `--json` prints.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    counts::CallCounts,
    log::{Log, LogSummary, timestamp},
    peaks::{self, Peaks},
    tally::{ClientTally, ReplayTally},
    timeline::Timeline,
    unexercised::{self, UnexercisedLimit},
    words::number,
};
use crate::{
    directory::parse_address,
    policy::{CONFLICTING_IDENTITY, DENIED, NO_PRICE, Names},
};

/// What a policy would have done to the calls of a log.
#[derive(Serialize)]
pub struct Findings {
    pub domain: String,
    #[serde(flatten)]
    pub counts: CallCounts,
    pub clients: usize,
    pub clients_limited: usize,
    /// This many calls were held by a pace, and then let through.
    pub delayed: u64,
    pub longest_delay_ms: u64,
    #[serde(flatten)]
    pub log: LogSummary,
    pub limits: Vec<LimitFindings>,
    pub tiers: Vec<NamedCounts>,
    pub endpoints: Vec<NamedCounts>,
    pub worst_hit: Vec<ClientFindings>,
    /// This many clients were refused, also in shadow. `worst_hit` lists the first of them.
    pub clients_hit: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Comparison>,
    pub unexercised: Vec<UnexercisedLimit>,
    pub notes: Vec<String>,
    pub timeline: Timeline,
}

/// What one limit did.
#[derive(Serialize)]
pub struct LimitFindings {
    pub name: String,
    pub from: String,
    pub sentence: String,
    #[serde(flatten)]
    pub counts: CallCounts,
    pub clients_limited: usize,
    pub peaks: Option<Peaks>,
}

/// The calls of one tier or endpoint. The name is `None` for the calls that have none.
#[derive(Serialize)]
pub struct NamedCounts {
    pub name: Option<String>,
    #[serde(flatten)]
    pub counts: CallCounts,
}

/// What happened to one client's calls.
#[derive(Serialize)]
pub struct ClientFindings {
    pub client: String,
    pub tier: Option<String>,
    #[serde(flatten)]
    pub counts: CallCounts,
    /// The limit that refused the client most.
    pub limit: Option<String>,
    pub first_refused: Option<Timestamp>,
    pub last_refused: Option<Timestamp>,
}

/// How the policy differs from an older one.
#[derive(Serialize)]
pub struct Comparison {
    /// The older policy refused this many calls.
    pub limited: u64,
    pub newly_limited: ChangedCalls,
    pub newly_allowed: ChangedCalls,
}

/// The calls that are newly refused, or newly allowed.
#[derive(Serialize)]
pub struct ChangedCalls {
    pub requests: u64,
    pub clients: usize,
    /// The clients that have the most such calls.
    pub most: Vec<ChangedClient>,
}

/// A client whose calls the two policies decide differently.
#[derive(Serialize)]
pub struct ChangedClient {
    #[serde(flatten)]
    pub client: ClientFindings,
    pub changed: u64,
    pub limited_before: u64,
}

impl Findings {
    pub(super) fn new(tally: &ReplayTally<'_>, log: &Log, top: usize) -> Self {
        let domain = tally.domain;
        let worst_hit = top_clients(tally, top, |client| client.counts.refusals());
        Self {
            domain: domain.name.to_string(),
            counts: tally.counts,
            clients: tally.clients.len(),
            clients_limited: tally
                .clients
                .values()
                .filter(|client| client.counts.limited > 0)
                .count(),
            delayed: tally.delayed,
            longest_delay_ms: tally.longest_delay,
            log: log.summary.clone(),
            limits: limits(tally, top),
            tiers: named_counts(&domain.tier_names, &tally.tiers),
            endpoints: named_counts(&domain.endpoints.names, &tally.endpoints),
            worst_hit: worst_hit
                .map(|(name, client)| ClientFindings::new(tally, name, client))
                .collect(),
            clients_hit: tally
                .clients
                .values()
                .filter(|client| client.counts.refusals() > 0)
                .count(),
            against: tally.is_comparison.then(|| Comparison::new(tally, top)),
            unexercised: unexercised::find(tally, log),
            notes: notes(tally, log),
            timeline: tally.timeline.clone(),
        }
    }
}

/// Returns the clients with the highest figures above 0. Those with equal figures go by name.
fn top_clients<'t>(
    tally: &'t ReplayTally<'_>,
    top: usize,
    figure: impl Fn(&ClientTally) -> u64,
) -> impl Iterator<Item = (&'t str, &'t ClientTally)> {
    let clients = tally.clients.iter().map(|(name, client)| (&**name, client));
    clients
        .filter(|(_, client)| figure(client) > 0)
        .k_smallest_by_key(top, |&(name, client)| (Reverse(figure(client)), name))
}

impl ClientFindings {
    fn new(tally: &ReplayTally<'_>, name: &str, client: &ClientTally) -> Self {
        let limit = client
            .limits
            .iter()
            .filter(|demand| demand.refusals > 0)
            .max_by_key(|demand| demand.refusals);
        Self {
            client: name.to_owned(),
            tier: client.tier.map(|tier| tally.domain.tier_names.get(tier).to_string()),
            counts: client.counts,
            limit: limit.map(|demand| tally.limits[demand.limit].name.to_owned()),
            first_refused: client.refused.map(|(first, _)| timestamp(first)),
            last_refused: client.refused.map(|(_, last)| timestamp(last)),
        }
    }
}

impl Comparison {
    fn new(tally: &ReplayTally<'_>, top: usize) -> Self {
        let limited_before = |client: &ClientTally| {
            client.counts.limited + client.newly_allowed - client.newly_limited
        };
        let change = |changed: fn(&ClientTally) -> u64| ChangedCalls {
            requests: tally.clients.values().map(changed).sum(),
            clients: tally.clients.values().filter(|client| changed(client) > 0).count(),
            most: top_clients(tally, top, changed)
                .map(|(name, client)| ChangedClient {
                    client: ClientFindings::new(tally, name, client),
                    changed: changed(client),
                    limited_before: limited_before(client),
                })
                .collect(),
        };
        Self {
            limited: tally.clients.values().map(limited_before).sum(),
            newly_limited: change(|client| client.newly_limited),
            newly_allowed: change(|client| client.newly_allowed),
        }
    }
}

/// Returns the limits that applied to some call, those that refused most first.
fn limits(tally: &ReplayTally<'_>, top: usize) -> Vec<LimitFindings> {
    let demands = tally.clients.values().flat_map(|client| &client.limits);
    let refused = demands.filter(|demand| demand.refusals > 0).counts_by(|demand| demand.limit);
    let limits = tally.limits.iter().zip(peaks::of_each_limit(tally, top)).enumerate();
    let rows = limits.filter(|(_, (limit, _))| limit.counts.requests > 0);
    let rows = rows.map(|(index, (limit, peaks))| {
        let (from, sentence) = match (limit.rule, limit.name) {
            (Some((origin, rule)), _) => (origin.to_string(), rule.to_string()),
            (None, DENIED) => (DENIED.into(), "always refused".into()),
            (None, CONFLICTING_IDENTITY) => ("the call".into(), "names two clients".into()),
            (None, NO_PRICE) => ("meters".into(), "no price matches".into()),
            (None, name) if tally.domain.balances.iter().any(|rule| *rule.name == *name) => {
                ("directory".into(), "each tenant's opening balance".into())
            }
            (None, _) => ("directory".into(), "as each tenant's override says".into()),
        };
        let clients_limited = refused.get(&index).copied().unwrap_or(0);
        LimitFindings {
            name: limit.name.into(),
            from,
            sentence,
            counts: limit.counts,
            clients_limited,
            peaks,
        }
    });
    rows.sorted_by_key(|row| Reverse((row.counts.refusals(), row.counts.requests))).collect()
}

/// Names the counts of each tier or endpoint that had calls, those with most refusals first.
fn named_counts(names: &Names, counts: &[CallCounts]) -> Vec<NamedCounts> {
    let names = names.iter().map(|name| Some(name.to_owned())).chain([None]);
    let rows = names.zip(counts).map(|(name, &counts)| NamedCounts { name, counts });
    rows.filter(|row| row.counts.requests > 0)
        .sorted_by_key(|row| Reverse((row.counts.refusals(), row.counts.requests)))
        .collect()
}

/// Returns a note for each sign that the log was not read as the service would see its calls.
fn notes(tally: &ReplayTally<'_>, log: &Log) -> Vec<String> {
    let unknown_keys = (tally.unknown_keys > 0).then(|| {
        format!(
            "Calls with a key or user that the policy does not know were counted as anonymous: {}. \
             Give the directory with --tenants, or use --tenant-field if that field names tenants.",
            number(tally.unknown_keys)
        )
    });
    let is_one_address = (tally.clients.keys().exactly_one().ok())
        .is_some_and(|name| parse_address(name.trim_end_matches("/64")).is_some());
    let one_address = is_one_address.then(|| {
        "All calls come from one address. If that is a load balancer, name it with \
         --trusted-proxies, and see that the log has X-Forwarded-For."
            .to_owned()
    });
    let costs = log.has_costs().then(|| {
        "Each call counts as many hits as its cost says. With `--cost-field none` each counts once."
            .to_owned()
    });
    let bad_amounts = (log.summary.bad_amounts > 0).then(|| {
        format!(
            "Lines whose cost or meter is not a whole number were counted without it: {}.",
            number(log.summary.bad_amounts)
        )
    });
    let partly_read = (log.summary.partly_read > 0).then(|| {
        format!(
            "Lines with a client and a time but no request that could be read were counted with \
             no path: {}.",
            number(log.summary.partly_read)
        )
    });
    [unknown_keys, one_address, costs, bad_amounts, partly_read].into_iter().flatten().collect()
}
