//! What a replay found, as `--json` prints it.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    log::{Log, Summary, timestamp},
    peaks::{self, Peaks},
    report::number,
    tally::{ClientTally, Counts, Tally},
    timeline::Timeline,
    unexercised::{self, Unexercised},
};
use crate::{
    directory::parse_address,
    policy::{CONFLICTING_IDENTITY, DENIED, Names},
};

#[derive(Serialize)]
pub struct Findings {
    pub domain: String,
    #[serde(flatten)]
    pub counts: Counts,
    pub clients: usize,
    pub clients_limited: usize,
    /// Held for their turn under a pace, and then let through.
    pub delayed: u64,
    pub longest_delay_ms: u64,
    #[serde(flatten)]
    pub log: Summary,
    pub limits: Vec<LimitRow>,
    pub tiers: Vec<Place>,
    pub endpoints: Vec<Place>,
    pub worst_hit: Vec<ClientRow>,
    /// The clients that are refused, also in shadow, of whom `worst_hit` lists the first.
    pub clients_hit: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Comparison>,
    pub unexercised: Vec<Unexercised>,
    pub notes: Vec<String>,
    pub timeline: Timeline,
}

#[derive(Serialize)]
pub struct LimitRow {
    pub name: String,
    pub from: String,
    pub sentence: String,
    #[serde(flatten)]
    pub counts: Counts,
    pub clients_limited: usize,
    pub peaks: Option<Peaks>,
}

/// A tier or an endpoint. The calls that have none have no name.
#[derive(Serialize)]
pub struct Place {
    pub name: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize)]
pub struct ClientRow {
    pub client: String,
    pub tier: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The one that refused it most.
    pub limit: Option<String>,
    pub first_refused: Option<Timestamp>,
    pub last_refused: Option<Timestamp>,
}

#[derive(Serialize)]
pub struct Comparison {
    /// By the older policy.
    pub limited: u64,
    pub newly_limited: Change,
    pub newly_allowed: Change,
}

#[derive(Serialize)]
pub struct Change {
    pub requests: u64,
    pub clients: usize,
    pub most: Vec<ChangeRow>,
}

#[derive(Serialize)]
pub struct ChangeRow {
    #[serde(flatten)]
    pub client: ClientRow,
    pub changed: u64,
    pub limited_before: u64,
}

impl Findings {
    pub(super) fn new(tally: &Tally<'_>, log: &Log, top: usize) -> Self {
        let domain = tally.domain;
        let worst_hit = most(tally, top, |client| client.counts.refusals());
        Self {
            domain: domain.name.to_string(),
            counts: tally.counts,
            clients: tally.clients.len(),
            clients_limited: tally.clients.values().filter(|it| it.counts.limited > 0).count(),
            delayed: tally.delayed,
            longest_delay_ms: tally.longest_delay,
            log: log.summary.clone(),
            limits: limits(tally, top),
            tiers: places(&domain.tier_names, &tally.tiers),
            endpoints: places(&domain.endpoints.names, &tally.endpoints),
            worst_hit: worst_hit
                .map(|(name, client)| ClientRow::new(tally, name, client))
                .collect(),
            clients_hit: tally.clients.values().filter(|it| it.counts.refusals() > 0).count(),
            against: tally.is_comparison.then(|| Comparison::new(tally, top)),
            unexercised: unexercised::find(tally, log),
            notes: notes(tally, log),
            timeline: tally.timeline.clone(),
        }
    }
}

/// The clients with the highest figures above 0, and among equals by name.
fn most<'t>(
    tally: &'t Tally<'_>,
    top: usize,
    figure: impl Fn(&ClientTally) -> u64,
) -> impl Iterator<Item = (&'t str, &'t ClientTally)> {
    let clients = tally.clients.iter().map(|(name, client)| (&**name, client));
    clients
        .filter(|(_, client)| figure(client) > 0)
        .k_smallest_by_key(top, |&(name, client)| (Reverse(figure(client)), name))
}

impl ClientRow {
    fn new(tally: &Tally<'_>, name: &str, client: &ClientTally) -> Self {
        let limit = client.limits.iter().filter(|it| it.refusals > 0).max_by_key(|it| it.refusals);
        Self {
            client: name.to_owned(),
            tier: client.tier.map(|tier| tally.domain.tier_names.get(tier).to_string()),
            counts: client.counts,
            limit: limit.map(|it| tally.limits[it.limit].name.to_owned()),
            first_refused: client.refused.map(|(first, _)| timestamp(first)),
            last_refused: client.refused.map(|(_, last)| timestamp(last)),
        }
    }
}

impl Comparison {
    fn new(tally: &Tally<'_>, top: usize) -> Self {
        let limited_before =
            |it: &ClientTally| it.counts.limited + it.newly_allowed - it.newly_limited;
        let change = |changed: fn(&ClientTally) -> u64| Change {
            requests: tally.clients.values().map(changed).sum(),
            clients: tally.clients.values().filter(|it| changed(it) > 0).count(),
            most: most(tally, top, changed)
                .map(|(name, client)| ChangeRow {
                    client: ClientRow::new(tally, name, client),
                    changed: changed(client),
                    limited_before: limited_before(client),
                })
                .collect(),
        };
        Self {
            limited: tally.clients.values().map(limited_before).sum(),
            newly_limited: change(|it| it.newly_limited),
            newly_allowed: change(|it| it.newly_allowed),
        }
    }
}

/// Those that some call met, the most refusing first.
fn limits(tally: &Tally<'_>, top: usize) -> Vec<LimitRow> {
    let demands = tally.clients.values().flat_map(|client| &client.limits);
    let refused = demands.filter(|it| it.refusals > 0).counts_by(|it| it.limit);
    let limits = tally.limits.iter().zip(peaks::of_each_limit(tally, top)).enumerate();
    let rows = limits.filter(|(_, (limit, _))| limit.counts.requests > 0);
    let rows = rows.map(|(place, (limit, peaks))| {
        let (from, sentence) = match (limit.rule, limit.name) {
            (Some((origin, rule)), _) => (origin.to_string(), rule.to_string()),
            (None, DENIED) => (DENIED.into(), "always refused".into()),
            (None, CONFLICTING_IDENTITY) => ("the call".into(), "names two clients".into()),
            (None, _) => ("directory".into(), "as each tenant's override says".into()),
        };
        let clients_limited = refused.get(&place).copied().unwrap_or(0);
        LimitRow {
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

fn places(names: &Names, counts: &[Counts]) -> Vec<Place> {
    let names = names.iter().map(|name| Some(name.to_owned())).chain([None]);
    let places = names.zip(counts).map(|(name, &counts)| Place { name, counts });
    places
        .filter(|place| place.counts.requests > 0)
        .sorted_by_key(|place| Reverse((place.counts.refusals(), place.counts.requests)))
        .collect()
}

/// Whatever suggests that the log was not read as the service would see its calls.
fn notes(tally: &Tally<'_>, log: &Log) -> Vec<String> {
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
         --trusted-proxies."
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
    [unknown_keys, one_address, costs, bad_amounts].into_iter().flatten().collect()
}
