//! Reads the settings that may stand on a policy, a tenant or a limit. Each keeps what it is
//! given unless it is restated.

use std::{collections::BTreeSet, sync::Arc};

use clap::ValueEnum;
use itertools::Itertools;
use jiff::tz::{self, TimeZone};

use super::read_tenant_name;
use crate::{
    limit::{Calendar, OnStoreFailure},
    policy::{HeaderFamily, Mistake, Shadow, yaml::Node},
};

pub fn read_calendar(
    timezone: Option<Node<'_>>,
    cycle_day: Option<Node<'_>>,
    beneath: Calendar,
) -> Calendar {
    Calendar {
        zone: timezone
            .and_then(|zone| zone.parse("timezone: Europe/Berlin", parse_zone))
            .unwrap_or(beneath.zone),
        cycle_day: cycle_day
            .and_then(|day| day.parse("cycle_day: 15", parse_day))
            .unwrap_or(beneath.cycle_day),
        week_start: beneath.week_start,
    }
}

/// Reads the name of a time zone, and suggests the nearest one if it is unknown.
pub fn parse_zone(name: &str) -> Result<TimeZone, Mistake> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let typed = name.to_lowercase().replace(' ', "_");
        let is_near = |known: &str| {
            strsim::damerau_levenshtein(&typed, &known.to_lowercase()) <= 2 && typed.len() > 4
        };
        let near = tz::db().available().find(|zone| {
            is_near(zone.as_str()) || zone.as_str().rsplit('/').next().is_some_and(is_near)
        });
        let suggestion = match near {
            Some(zone) if typed.chars().all(|c| !c.is_ascii_digit()) => {
                format!("did you mean `{zone}`?")
            }
            _ => "write a name from the IANA database, like `Europe/Berlin` or `America/New_York`"
                .to_owned(),
        };
        Mistake::new(format!("unknown time zone `{name}`"), suggestion)
    })
}

/// Reads a day of the month.
pub fn parse_day(text: &str) -> Result<i8, Mistake> {
    text.parse().ok().filter(|day| (1..=31).contains(day)).ok_or_else(|| {
        Mistake::new(
            format!("`{text}` is not a day of the month"),
            "write 1 to 31, where 31 means the last day",
        )
    })
}

pub fn read_shadow(on: Option<Node<'_>>, enforce_for: Option<Node<'_>>, beneath: Shadow) -> Shadow {
    let on = on.and_then(Node::switch).or(beneath.on);
    let Some(tenants) = enforce_for else { return Shadow { on, ..beneath } };
    if on != Some(true) {
        tenants.complain(
            "`enforce_for` names exceptions to `shadow: true`",
            "add `shadow: true` here, or remove it",
        );
    }
    let names = tenants.items().filter_map(|item| read_tenant_name(item, "enforce_for: [acme]"));
    let names: BTreeSet<_> = names.collect();
    Shadow { on, enforce_for: (!names.is_empty()).then(|| Arc::new(names)) }
}

pub fn read_headers(list: Node<'_>) -> Vec<HeaderFamily> {
    let parse = |word: &str| {
        let known = HeaderFamily::ALL;
        let family = known.into_iter().find(|family| family.name().eq_ignore_ascii_case(word));
        family.ok_or_else(|| {
            Mistake::unknown("family of headers", word, known.map(HeaderFamily::name))
        })
    };
    let families =
        list.items().filter_map(|item| item.parse("headers: [x-ratelimit, ietf]", parse));
    let families = families.collect_vec();
    if families.contains(&HeaderFamily::Ietf) && families.contains(&HeaderFamily::Ietf12) {
        list.complain("`ietf` and `ietf-12` are two versions of one header", "keep one of the two");
    }
    families
}

pub fn read_on_store_failure(choice: Node<'_>) -> Option<OnStoreFailure> {
    choice.parse("on_store_failure: local", |text| {
        OnStoreFailure::from_str(text, true)
            .map_err(|_| Mistake::unknown("choice", text, ["local", "allow", "deny"]))
    })
}
