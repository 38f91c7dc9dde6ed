//! Reads `scope`, and the options that only a pool has: `priority` and `adapt`.

use std::sync::Arc;

use super::options::read_condition;
use crate::{
    limit::{Adapt, Kind, Limit, Millionths, WHOLE},
    policy::{
        Condition, Domain, Mistake, Options, Scope,
        rate::parse_timeout,
        yaml::{Entry, Node},
    },
};

/// Each listed class adds to the work of every call of a lower one.
const MAX_CLASSES: usize = 8;
const DEFAULT_FLOOR: Millionths = WHOLE / 10;

pub fn read_scope(scope: Node<'_>) -> Option<Scope> {
    scope.parse("scope: global", |word| match &*word.to_ascii_lowercase() {
        "global" => Ok(Scope::Global),
        "region" => Ok(Scope::Region),
        _ => Err(Mistake::unknown("scope", word, ["global", "region"])),
    })
}

/// Reads the classes, highest first. An item that is itself a list is one class of several values.
pub fn read_priority(priority: Node<'_>, domain: &Domain) -> Arc<[Condition]> {
    const EXAMPLE: &str = "priority: { tier: [enterprise, pro, free] }";
    let mut entries = priority.entries(EXAMPLE);
    let Some(entry) = entries.next() else { return Arc::default() };
    if let Some(second) = entries.next() {
        second
            .key
            .complain("`priority` goes by one attribute", format!("write it like `{EXAMPLE}`"));
    }
    if !(1..=MAX_CLASSES).contains(&entry.value.items().len()) {
        let cause = format!("`priority` needs 1 to {MAX_CLASSES} classes, highest first");
        entry.key.complain(cause, "to put several values in one class, write `[[a, b], c]`");
    }
    let mut listed: Vec<&str> = Vec::new();
    for value in entry.value.items().flat_map(Node::items) {
        let text = value.as_text().unwrap_or_default();
        if listed.contains(&text) {
            value.complain(format!("`{text}` is in two classes"), "keep it in one");
        }
        listed.push(text);
    }
    entry.value.items().map(|value| read_condition(Entry { value, ..entry }, domain)).collect()
}

pub fn read_adapt(adapt: Node<'_>) -> Option<Adapt> {
    const EXAMPLE: &str = "adapt: { latency: 300ms, errors: 5%, floor: 20% }";
    let [latency, errors, floor] = adapt.fields(EXAMPLE, ["latency", "errors", "floor"]);
    if latency.or(errors).is_none() && adapt.is_map() {
        adapt.complain("`adapt` has no target", "give it `latency`, `errors` or both");
    }
    let latency = latency.and_then(|latency| latency.parse(EXAMPLE, parse_timeout));
    let [errors, floor] = [errors, floor].map(|part| part?.parse(EXAMPLE, parse_percent));
    Some(Adapt {
        latency: latency.map(|latency| (latency.as_millis() as u64).max(1)),
        errors,
        floor: floor.unwrap_or(DEFAULT_FLOOR),
    })
}

fn parse_percent(text: &str) -> Result<Millionths, Mistake> {
    let percent = text.strip_suffix('%').and_then(|number| number.trim_end().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.01..100.0).contains(percent)).ok_or_else(|| {
        Mistake::new(
            format!("`{text}` is not a percentage that `adapt` takes"),
            "write one from 0.01% to below 100%, like `5%`",
        )
    })?;
    Ok((percent * f64::from(WHOLE / 100)).round() as Millionths)
}

/// Lists the mixes of these options that would mean nothing, each with its cause and its remedy.
pub fn mixes(
    options: &Options,
    limit: &Limit,
    shared: bool,
) -> [(bool, &'static str, &'static str); 7] {
    let (has_priority, adapts) = (!options.priority.is_empty(), options.adapt.is_some());
    let is_paced = matches!(limit.kind, Kind::Pace { .. });
    [
        (
            has_priority && !shared,
            "only a `shared` limit can have `priority`",
            "move it under `shared`, or remove `priority`",
        ),
        (
            adapts && !shared,
            "only a `shared` limit can have `adapt`",
            "move it under `shared`, or remove `adapt`",
        ),
        (
            has_priority && is_paced,
            "a `pace` serves calls in turn, so it has no `priority`",
            "write a `rate` in its place",
        ),
        (
            adapts && (is_paced || limit.kind == Kind::Quota),
            "only a `rate` or `concurrent` can have `adapt`",
            "write one of those, or remove `adapt`",
        ),
        (
            adapts && (options.meter.is_some() || options.statuses.is_some()),
            "a pool with `adapt` counts all requests, so it has no `meter` or `count`",
            "give `adapt` a limit of its own",
        ),
        (
            options.soft && (has_priority || adapts),
            "a `soft` limit refuses nothing, so it has no `priority` or `adapt`",
            "remove one of the two",
        ),
        (
            options.scope == Some(Scope::Global) && (options.fair || has_priority || adapts),
            "each region divides a pool with `fair`, `priority` or `adapt` by itself",
            "remove `scope`, and give the pool the size that one region can serve",
        ),
    ]
}
