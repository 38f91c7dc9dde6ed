//! A domain's policy in words.

use std::fmt::Display;

use axum::Json;
use itertools::Itertools;
use serde::Serialize;

use super::request::Ask;
use crate::{
    compat::AnyDomain,
    directory::Client,
    limit::{Kind, OnStoreFailure},
    policy::{AccessList, Domain, Layer, Rule, Tenant},
    replay::report::number,
};

const MAX_SENTENCES: usize = 2_000;
/// The most names that one sentence lists.
const MAX_NAMES: usize = 100;

#[derive(Default, Serialize)]
pub struct Description<'a> {
    default_tier: Option<&'a str>,
    /// What is not enforced, where the whole policy is in shadow.
    shadow: Option<String>,
    sections: Vec<Section<'a>>,
    /// The tenants that have limits or settings of their own.
    tenants: Vec<Group<'a>>,
    /// The endpoints, the `allow` and `deny` lists, and the settings.
    others: Vec<Group<'a>>,
    omitted: usize,
}

#[derive(Serialize)]
struct Section<'a> {
    kind: &'static str,
    tier: Option<&'a str>,
    limits: Vec<Sentence<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    title: String,
    rows: Vec<Sentence<'a>>,
}

#[derive(Serialize)]
struct Sentence<'a> {
    name: &'a str,
    sentence: String,
    /// How it meets the limits of the same name elsewhere.
    note: Option<String>,
}

impl<'a> Sentence<'a> {
    fn new(name: &'a str, sentence: impl ToString) -> Self {
        Self { name, sentence: sentence.to_string(), note: None }
    }
}

/// Lets so many sentences through, and counts the rest.
struct Room {
    left: usize,
    omitted: usize,
}

impl Room {
    fn take<T, U>(&mut self, items: Vec<T>, describe: impl FnMut(T) -> U) -> Vec<U> {
        let shown = items.len().min(self.left);
        (self.left, self.omitted) = (self.left - shown, self.omitted + items.len() - shown);
        items.into_iter().take(shown).map(describe).collect()
    }
}

pub async fn show(ask: Ask) -> Json<serde_json::Value> {
    let mut room = Room { left: MAX_SENTENCES, omitted: 0 };
    let description = match ask.domain() {
        AnyDomain::Native(domain) => Description {
            default_tier: domain.default_tier.map(|tier| &**domain.tier_names.get(tier)),
            shadow: shadow(domain),
            sections: sections(domain, &mut room),
            others: others(domain, &mut room),
            tenants: tenants(domain, &mut room),
            omitted: room.omitted,
        },
        AnyDomain::Descriptors(domain) => {
            let limits =
                room.take(domain.rules().collect(), |rule| Sentence::new(&rule.name, rule));
            let section =
                (!limits.is_empty()).then_some(Section { kind: "descriptors", tier: None, limits });
            Description {
                sections: section.into_iter().collect(),
                omitted: room.omitted,
                ..Description::default()
            }
        }
    };
    Json(serde_json::json!(description))
}

fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(MAX_NAMES).join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {} more", number(more as u64)),
    }
}

fn shadow(domain: &Domain) -> Option<String> {
    domain.shadow.on.filter(|&on| on)?;
    let pilots = domain.shadow.enforce_for.iter().flat_map(|names| names.iter().map(|it| &**it));
    let opted_in = domain.tenants.values().filter(|tenant| tenant.shadow == Some(false));
    let tenants = listed(pilots.chain(opted_in.map(|tenant| &*tenant.name)).sorted().dedup());
    let enforced = domain.rules().filter(|(_, rule)| rule.options.shadow.on == Some(false));
    let enforced = listed(enforced.map(|(_, rule)| format!("`{}`", rule.name)).sorted().dedup());
    let sentences = [
        Some(match enforced.is_empty() {
            true => "This policy is in shadow, so no limit is enforced.".to_owned(),
            false => format!("This policy is in shadow, so no limit is enforced but {enforced}."),
        }),
        (!tenants.is_empty())
            .then(|| format!("These tenants are held to it all the same: {tenants}.")),
        Some("Blocks and the `deny` list still refuse.".to_owned()),
    ];
    Some(sentences.into_iter().flatten().join(" "))
}

fn sections<'a>(domain: &'a Domain, room: &mut Room) -> Vec<Section<'a>> {
    let mut section = |kind,
                       tier: Option<&'a str>,
                       rules: Vec<&'a Rule>,
                       note: &dyn Fn(&Rule) -> _| {
        let limits = room
            .take(rules, |rule| Sentence { note: note(rule), ..Sentence::new(&rule.name, rule) });
        (tier.is_some() || !limits.is_empty()).then_some(Section { kind, tier, limits })
    };
    let rules_of = |layer: &'a Layer| layer.rules().iter().collect_vec();
    let tiers = || domain.tier_names.iter().zip(&domain.tiers);
    let replaced = |rule: &Rule| {
        let replacing = tiers().filter(|(_, tier)| tier.get(rule.number).is_some());
        let names = listed(replacing.map(|(name, _)| name));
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

fn tenants<'a>(domain: &'a Domain, room: &mut Room) -> Vec<Group<'a>> {
    let has_own = |it: &&Tenant| {
        !it.limits.rules().is_empty() || it.calendar != domain.calendar || it.shadow.is_some()
    };
    let tenants = domain.tenants.values().filter(has_own).sorted_by_key(|it| &it.name).collect();
    room.take(tenants, |tenant| {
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
        let shadow = tenant.shadow.map(|is_on| match is_on {
            true => Sentence::new("shadow", "no limit refuses it"),
            false => Sentence::new("shadow", "the policy's shadow does not spare it"),
        });
        let rows = limits.chain(calendar).chain(shadow).collect();
        Group { title: Client::Tenant(&tenant.name).to_string(), rows }
    })
}

fn others<'a>(domain: &'a Domain, room: &mut Room) -> Vec<Group<'a>> {
    let groups = [
        ("Endpoints", endpoints(domain, room)),
        ("Never limited", access(domain, &domain.allow)),
        ("Always refused", access(domain, &domain.deny)),
        ("Settings", settings(domain)),
    ];
    let groups = groups.into_iter().filter(|(_, rows)| !rows.is_empty());
    groups.map(|(title, rows)| Group { title: title.into(), rows }).collect()
}

fn endpoints<'a>(domain: &'a Domain, room: &mut Room) -> Vec<Sentence<'a>> {
    let patterns = domain.endpoints.patterns.iter().map(|(of, it)| (*of, it)).into_group_map();
    room.take(domain.endpoints.names.iter().enumerate().collect(), |(number, name)| match patterns
        .get(&number)
    {
        Some(patterns) => Sentence::new(name, listed(patterns.iter().map(|it| format!("`{it}`")))),
        None => Sentence::new(name, "callers name it directly"),
    })
}

fn access(domain: &Domain, list: &AccessList) -> Vec<Sentence<'static>> {
    let endpoints = list.endpoints.iter().sorted().map(|&it| domain.endpoints.names.get(it));
    let quoted = |name: &dyn Display| format!("`{name}`");
    let rows = [
        ("addresses", listed(list.addresses.networks().iter().map(|it| quoted(it)))),
        ("tenants", listed(list.tenants.iter().sorted().map(|it| quoted(it)))),
        ("endpoints", listed(endpoints.map(|it| quoted(it)))),
    ];
    let rows = rows.into_iter().filter(|(_, names)| !names.is_empty());
    rows.map(|(name, names)| Sentence::new(name, names)).collect()
}

fn settings(domain: &Domain) -> Vec<Sentence<'static>> {
    let has_quotas = domain.rules().any(|(_, rule)| rule.limit.kind == Kind::Quota);
    let calendar = Sentence::new("calendar", format_args!("quotas follow {}", domain.calendar));
    let unknown_keys = match domain.unknown_keys_are_clients {
        true => "each key that no tenant has is a client of its own, in the default tier",
        false => "a call with a key that no tenant has is anonymous, and is counted by its address",
    };
    let on_store_failure = match domain.on_store_failure.unwrap_or_default() {
        OnStoreFailure::Local => "while Redis is away, each replica enforces its share of a limit",
        OnStoreFailure::Allow => "while Redis is away, limits refuse nothing",
        OnStoreFailure::Deny => "while Redis is away, limits refuse every call",
    };
    let others = [("unknown_keys", unknown_keys), ("on_store_failure", on_store_failure)];
    let others = others.map(|(name, sentence)| Sentence::new(name, sentence));
    has_quotas.then_some(calendar).into_iter().chain(others).collect()
}
