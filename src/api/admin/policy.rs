//! Describes a domain's policy in sentences, for the console.

use std::fmt::Display;

use axum::Json;
use itertools::Itertools;
use serde::Serialize;

use super::request::AdminRequest;
use crate::{
    compat::AnyDomain,
    directory::Client,
    limit::OnStoreFailure,
    policy::{AccessList, Domain, Layer, Meter, Rule, Tenant},
    replay::words::number,
};

const MAX_SENTENCES: usize = 2_000;
/// One sentence lists at most this many names.
const MAX_NAMES: usize = 100;

#[derive(Default, Serialize)]
struct PolicyDescription<'a> {
    default_tier: Option<&'a str>,
    /// This says what is not enforced, where the whole policy is in shadow.
    shadow: Option<String>,
    sections: Vec<Section<'a>>,
    /// These are the tenants that have limits or settings of their own.
    tenants: Vec<SentenceGroup<'a>>,
    /// These are the endpoints, the prices, the `allow` and `deny` lists, and the settings.
    others: Vec<SentenceGroup<'a>>,
    omitted: usize,
}

/// The limits of one layer of the policy, such as a tier.
#[derive(Serialize)]
struct Section<'a> {
    kind: &'static str,
    tier: Option<&'a str>,
    limits: Vec<Sentence<'a>>,
}

#[derive(Serialize)]
struct SentenceGroup<'a> {
    title: String,
    rows: Vec<Sentence<'a>>,
}

#[derive(Serialize)]
struct Sentence<'a> {
    name: &'a str,
    sentence: String,
    /// This says how a limit meets those of the same name elsewhere.
    note: Option<String>,
}

impl<'a> Sentence<'a> {
    fn new(name: &'a str, sentence: impl ToString) -> Self {
        Self { name, sentence: sentence.to_string(), note: None }
    }
}

/// Lets a number of sentences through, and counts the rest.
struct SentenceBudget {
    left: usize,
    omitted: usize,
}

impl SentenceBudget {
    fn take<T, U>(&mut self, items: Vec<T>, describe: impl FnMut(T) -> U) -> Vec<U> {
        let shown = items.len().min(self.left);
        self.left -= shown;
        self.omitted += items.len() - shown;
        items.into_iter().take(shown).map(describe).collect()
    }
}

pub async fn show(request: AdminRequest) -> Json<serde_json::Value> {
    let mut budget = SentenceBudget { left: MAX_SENTENCES, omitted: 0 };
    let description = match request.domain() {
        AnyDomain::Native(domain) => PolicyDescription {
            default_tier: domain.default_tier.map(|tier| &**domain.tier_names.get(tier)),
            shadow: shadow(domain),
            sections: sections(domain, &mut budget),
            others: others(domain, &mut budget),
            tenants: tenants(domain, &mut budget),
            omitted: budget.omitted,
        },
        AnyDomain::Descriptors(domain) => {
            let limits =
                budget.take(domain.rules().collect(), |rule| Sentence::new(&rule.name, rule));
            let section =
                (!limits.is_empty()).then_some(Section { kind: "descriptors", tier: None, limits });
            PolicyDescription {
                sections: section.into_iter().collect(),
                omitted: budget.omitted,
                ..PolicyDescription::default()
            }
        }
    };
    Json(serde_json::json!(description))
}

/// Joins names with commas, and only counts those past `MAX_NAMES`.
fn join_names(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(MAX_NAMES).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {} more", number(more as u64)),
    }
}

/// Says what is enforced all the same, if the whole policy is in shadow.
fn shadow(domain: &Domain) -> Option<String> {
    domain.shadow.on.filter(|&on| on)?;
    let pilots = domain.shadow.enforce_for.iter().flat_map(|names| names.iter().map(|it| &**it));
    let opted_in = domain.tenants.values().filter(|tenant| tenant.shadow == Some(false));
    let tenants = join_names(pilots.chain(opted_in.map(|tenant| &*tenant.name)).sorted().dedup());
    let enforced = domain.rules().filter(|(_, rule)| rule.options.shadow.on == Some(false));
    let enforced =
        join_names(enforced.map(|(_, rule)| format!("`{}`", rule.name)).sorted().dedup());
    let sentences = [
        Some(if enforced.is_empty() {
            "This policy is in shadow, so no limit is enforced.".to_owned()
        } else {
            format!("This policy is in shadow, so no limit is enforced but {enforced}.")
        }),
        (!tenants.is_empty())
            .then(|| format!("These tenants are held to it all the same: {tenants}.")),
        Some("Blocks and the `deny` list still refuse.".to_owned()),
    ];
    Some(sentences.into_iter().flatten().join(" "))
}

fn sections<'a>(domain: &'a Domain, budget: &mut SentenceBudget) -> Vec<Section<'a>> {
    let mut section = |kind,
                       tier: Option<&'a str>,
                       rules: Vec<&'a Rule>,
                       note: &dyn Fn(&Rule) -> _| {
        let limits = budget
            .take(rules, |rule| Sentence { note: note(rule), ..Sentence::new(&rule.name, rule) });
        (tier.is_some() || !limits.is_empty()).then_some(Section { kind, tier, limits })
    };
    let rules_of = |layer: &'a Layer| layer.rules().iter().collect_vec();
    let tiers = || domain.tier_names.iter().zip(&domain.tiers);
    let replaced = |rule: &Rule| {
        let replacing = tiers().filter(|(_, tier)| tier.get(rule.number).is_some());
        let names = join_names(replacing.map(|(name, _)| name));
        (!names.is_empty())
            .then(|| format!("It does not hold in these tiers, which have their own: {names}."))
    };
    let replacing = |rule: &Rule| {
        domain
            .limits
            .get(rule.number)
            .map(|_| "It holds in place of the one for every client.".into())
    };

    let mut sections = vec![section("limits", None, rules_of(&domain.limits), &replaced)];
    for (name, tier) in tiers() {
        sections.push(section("tier", Some(name), rules_of(tier), &replacing));
    }
    sections.push(section("shared", None, rules_of(&domain.shared), &|_| None));
    sections.into_iter().flatten().collect()
}

fn tenants<'a>(domain: &'a Domain, budget: &mut SentenceBudget) -> Vec<SentenceGroup<'a>> {
    let has_own = |it: &&Tenant| {
        !it.limits.rules().is_empty() || it.calendar != domain.calendar || it.shadow.is_some()
    };
    let tenants = domain.tenants.values().filter(has_own).sorted_by_key(|it| &it.name).collect();
    budget.take(tenants, |tenant| {
        let limits = tenant.limits.rules().iter().map(|rule| {
            let tier = tenant.tier.filter(|&tier| domain.tiers[tier].get(rule.number).is_some());
            let beneath = tier.map(|tier| format!("of tier {}", domain.tier_names.get(tier)));
            let beneath =
                beneath.or(domain.limits.get(rule.number).map(|_| "for every client".into()));
            let note = beneath.map(|beneath| format!("It holds in place of the one {beneath}."));
            Sentence { note, ..Sentence::new(&rule.name, rule) }
        });
        let calendar = (tenant.calendar != domain.calendar).then(|| {
            Sentence::new("calendar", format_args!("its quotas follow {}", tenant.calendar))
        });
        let shadow = tenant.shadow.map(|is_on| {
            let effect =
                if is_on { "no limit refuses it" } else { "the policy's shadow does not spare it" };
            Sentence::new("shadow", effect)
        });
        let rows = limits.chain(calendar).chain(shadow).collect();
        SentenceGroup { title: Client::Tenant(&tenant.name).to_string(), rows }
    })
}

fn others<'a>(domain: &'a Domain, budget: &mut SentenceBudget) -> Vec<SentenceGroup<'a>> {
    let groups = [
        ("Endpoints", endpoints(domain, budget)),
        ("Prices", prices(domain, budget)),
        ("Never limited", access(domain, &domain.allow)),
        ("Always refused", access(domain, &domain.deny)),
        ("Settings", settings(domain)),
    ];
    let groups = groups.into_iter().filter(|(_, rows)| !rows.is_empty());
    groups.map(|(title, rows)| SentenceGroup { title: title.into(), rows }).collect()
}

fn endpoints<'a>(domain: &'a Domain, budget: &mut SentenceBudget) -> Vec<Sentence<'a>> {
    let patterns =
        domain.endpoints.patterns.iter().map(|(number, pattern)| (*number, format!("`{pattern}`")));
    let patterns = patterns.into_group_map();
    let names = domain.endpoints.names.iter().enumerate().collect();
    budget.take(names, |(number, name)| match patterns.get(&number) {
        Some(patterns) => Sentence::new(name, join_names(patterns)),
        None => Sentence::new(name, "callers name it directly"),
    })
}

fn prices<'a>(domain: &'a Domain, budget: &mut SentenceBudget) -> Vec<Sentence<'a>> {
    let of_meter = |meter: &'a Meter| meter.sentences().map(|price| (&*meter.name, price));
    let prices = domain.meters.iter().flat_map(of_meter).collect();
    budget.take(prices, |(meter, price)| Sentence::new(meter, price))
}

fn access(domain: &Domain, list: &AccessList) -> Vec<Sentence<'static>> {
    let endpoints = list.endpoints.iter().sorted().map(|&it| domain.endpoints.names.get(it));
    let quoted = |name: &dyn Display| format!("`{name}`");
    let rows = [
        ("addresses", join_names(list.addresses.networks().iter().map(|it| quoted(it)))),
        ("tenants", join_names(list.tenants.iter().sorted().map(|it| quoted(it)))),
        ("endpoints", join_names(endpoints.map(|it| quoted(it)))),
    ];
    let rows = rows.into_iter().filter(|(_, names)| !names.is_empty());
    rows.map(|(name, names)| Sentence::new(name, names)).collect()
}

fn settings(domain: &Domain) -> Vec<Sentence<'static>> {
    let has_quotas = domain.rules().any(|(_, rule)| rule.limit.follows_calendar());
    let calendar = Sentence::new("calendar", format_args!("quotas follow {}", domain.calendar));
    let unknown_keys = if domain.unknown_keys_are_clients {
        "each key that no tenant has is a client of its own, in the default tier"
    } else {
        "a call with a key that no tenant has is anonymous, and is counted by its address"
    };
    let on_store_failure = match domain.on_store_failure.unwrap_or_default() {
        OnStoreFailure::Local => "while Redis is away, each replica enforces its share of a limit",
        OnStoreFailure::Allow => "while Redis is away, limits refuse nothing",
        OnStoreFailure::Deny => "while Redis is away, limits refuse every call",
    };
    let others = [("unknown_keys", unknown_keys), ("on_store_failure", on_store_failure)];
    let others = others.map(|(name, sentence)| Sentence::new(name, sentence));
    let forward_auth = domain.forward_auth.describe().map(|headers| {
        Sentence::new("forward_auth", format_args!("nginx, Caddy and Traefik give {headers}"))
    });
    has_quotas.then_some(calendar).into_iter().chain(others).chain(forward_auth).collect()
}
