//! Seeded configs in envoyproxy/ratelimit's format, and calls that meet them often.

use fastrand::Rng;
use serde_json::{Value, json};
use weir::proto::envoy::{Entry, RateLimitDescriptor, RateLimitOverride, RateLimitRequest};

const KEYS: [&str; 4] = ["a", "b", "c", "a_x"];
const VALUES: [&str; 9] = ["x", "y", "xy", "xzy", "x1", "X", "x*", " x", ""];
const PATTERNS: [&str; 5] = ["x*", "*y", "x*y", "*", "*z*"];
const NAMES: [&str; 3] = ["one", "two", "three"];
/// Long ones, so that no window ends between the two services' answers.
const UNITS: [&str; 6] = ["hour", "day", "DAY", "week", "month", "Year"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

/// As JSON, which is YAML too.
pub fn descriptors(rng: &mut Rng) -> Value {
    // envoyproxy/ratelimit loses the metadata of a rule that has values in its metrics.
    let has_metadata = rng.bool();
    level(rng, 3, has_metadata)
}

fn level(rng: &mut Rng, depth: u8, has_metadata: bool) -> Value {
    let mut taken = Vec::new();
    let mut nodes = Vec::new();
    for _ in 0..rng.u8(depth..=3 * depth) {
        let (key, kind) = (pick(rng, &KEYS), rng.usize(..3));
        let value = pick(rng, [&[""][..], &VALUES, &PATTERNS][kind]);
        let whole = if value.is_empty() { key.to_owned() } else { format!("{key}_{value}") };
        if taken.contains(&whole) {
            continue;
        }
        taken.push(whole);
        let mut node = json!({
            "key": key,
            "value": value,
            "share_threshold": value.contains('*') && rng.bool(),
            "shadow_mode": one_in(rng, 7),
            "quota_mode": one_in(rng, 4),
            "detailed_metric": !has_metadata && one_in(rng, 4),
            "value_to_metric": !has_metadata && one_in(rng, 4),
        });
        if !one_in(rng, 6) {
            node["rate_limit"] = limit(rng);
        }
        if has_metadata && rng.bool() {
            // Not maps in maps, which envoyproxy/ratelimit merges into its own config for good.
            node["metadata"] = json!({ pick(rng, &NAMES): [rng.u8(..), true, { key: value }] });
        }
        if depth > 1 && rng.bool() {
            node["descriptors"] = level(rng, depth - 1, has_metadata);
        }
        nodes.push(node);
    }
    nodes.into()
}

fn limit(rng: &mut Rng) -> Value {
    let mut limit = match one_in(rng, 10) {
        true => json!({ "unlimited": true }),
        false => {
            let size = pick(rng, &[0, 1, 2, 5, 10, 30, 100, 1000]);
            json!({ "unit": pick(rng, &UNITS), "requests_per_unit": size })
        }
    };
    let [name, replaced] = [(); 2].map(|()| pick(rng, &NAMES));
    if rng.bool() {
        limit["name"] = name.into();
    }
    if name != replaced && one_in(rng, 4) {
        limit["replaces"] = json!([{ "name": replaced }]);
    }
    limit
}

pub fn call(rng: &mut Rng, domain: &str) -> RateLimitRequest {
    let mut descriptors: Vec<_> = (0..rng.u8(1..=4)).map(|_| descriptor(rng)).collect();
    if one_in(rng, 8) {
        let hits_addend = descriptor(rng).hits_addend;
        descriptors.push(RateLimitDescriptor { hits_addend, ..descriptors[0].clone() });
    }
    let domain = if one_in(rng, 100) { domain.to_uppercase() } else { domain.to_owned() };
    RateLimitRequest { domain, descriptors, hits_addend: pick(rng, &[0, 0, 0, 0, 0, 1, 3]) }
}

fn descriptor(rng: &mut Rng) -> RateLimitDescriptor {
    let hits_addend = one_in(rng, 4).then(|| pick(rng, &[0_u64, 0, 0, 1, 2, 7]).into());
    if one_in(rng, 12) {
        let (size, unit) = (rng.u32(..12), rng.i32(3..=7));
        return RateLimitDescriptor {
            entries: vec![Entry::new("own", format!("{size}-{unit}"))],
            limit: Some(RateLimitOverride { requests_per_unit: size, unit, unit_multiplier: None }),
            hits_addend,
            is_negative_hits: false,
        };
    }
    let entries = (0..pick(rng, &[0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4]))
        .map(|_| Entry::new(pick(rng, &KEYS), pick(rng, &VALUES)));
    RateLimitDescriptor {
        entries: entries.collect(),
        hits_addend,
        ..RateLimitDescriptor::default()
    }
}
