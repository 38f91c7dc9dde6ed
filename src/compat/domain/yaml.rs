//! Reads descriptors from a file. Each reader reports what is wrong and goes on with the rest.

use pbjson_types::{ListValue, Struct, Value, value::Kind};

use super::{
    DescriptorDomain, FixedWindow, WIRE_UNITS, WireUnit,
    build::{DescriptorSpec, LimitSpec, ROOT},
};
use crate::policy::{
    Mistake, parse_amount,
    yaml::{Entry, Node},
};

const ROOT_KEYS: [&str; 2] = ["domain", "descriptors"];
const DESCRIPTOR_KEYS: [&str; 10] = [
    "key",
    "value",
    "rate_limit",
    "descriptors",
    "shadow_mode",
    "quota_mode",
    "detailed_metric",
    "value_to_metric",
    "share_threshold",
    "metadata",
];
const LIMIT_KEYS: [&str; 6] =
    ["unit", "requests_per_unit", "unit_multiplier", "unlimited", "name", "replaces"];

/// Says whether a document is in this format. One that has only a `domain` is valid in both
/// formats, and `if_bare` then decides.
pub fn is_in_this_format(root: Node<'_>, if_bare: bool) -> bool {
    let has = |test: &dyn Fn(&str) -> bool| {
        root.is_map() && root.entries("").any(|entry| test(entry.name))
    };
    has(&|name| name.eq_ignore_ascii_case("descriptors"))
        || if_bare && !has(&|name| !name.eq_ignore_ascii_case("domain"))
}

/// Gives the nodes of a document's `domain` and `descriptors`.
pub fn open(root: Node<'_>) -> [Option<Node<'_>>; 2] {
    fields(root, "domain: api", ROOT_KEYS)
}

/// Adds the descriptors to the domain.
pub fn read(list: Option<Node<'_>>, domain: &mut DescriptorDomain) {
    read_under(ROOT, list, domain);
}

/// Gives the values of the `known` keys. A key that belongs elsewhere gets only a warning:
/// envoyproxy/ratelimit ignores it, so files in use have such keys.
fn fields<'a, const N: usize>(
    map: Node<'a>,
    example: &str,
    known: [&str; N],
) -> [Option<Node<'a>>; N] {
    let values = map.pick(example, known, |Entry { name, key, .. }| {
        if [&ROOT_KEYS[..], &DESCRIPTOR_KEYS, &LIMIT_KEYS].iter().any(|keys| keys.contains(&name)) {
            let home =
                if LIMIT_KEYS.contains(&name) { "under `rate_limit`" } else { "beside `key`" };
            key.warn(
                format!("`{name}` has no effect here"),
                format!("put it {home}, or remove it"),
            );
        } else {
            key.reject::<()>(|| Mistake::unknown("key", name, known));
        }
    });
    values.map(|value| value.filter(|value| !value.is_empty()))
}

/// Calls itself for each level. The parser has bounded the depth.
fn read_under(parent: usize, list: Option<Node<'_>>, domain: &mut DescriptorDomain) {
    for item in list.into_iter().flat_map(Node::items) {
        let problems = item.problems_so_far();
        let [key, value, limit, children, switches @ .., metadata] =
            fields(item, "- key: user", DESCRIPTOR_KEYS);
        let [shadow_mode, quota_mode, detailed_metric, value_to_metric, share_threshold] =
            switches.map(is_on);
        let spec = DescriptorSpec {
            key: text(key, "key: user"),
            value: text(value, "value: acme"),
            limit: limit.map(read_limit),
            shadow_mode,
            quota_mode,
            detailed_metric,
            value_to_metric,
            share_threshold,
            metadata: metadata.map(read_struct),
        };
        // What was misspelt has been reported, and is the real cause of whatever seems missing.
        if item.problems_so_far() == problems {
            match domain.add(parent, spec) {
                Ok(node) => read_under(node, children, domain),
                Err(Mistake { cause, suggestion }) => item.complain(cause, suggestion),
            }
        }
    }
}

fn read_limit(map: Node<'_>) -> LimitSpec<'_> {
    let [unit, count, multiplier, unlimited, name, replaces] =
        fields(map, "{ unit: minute, requests_per_unit: 60 }", LIMIT_KEYS);
    let unlimited = is_on(unlimited);
    let parse_unit = |word: &str| match WireUnit::from_str_name(&word.to_uppercase()) {
        None if !unlimited => {
            Err(Mistake::unknown("unit", word, WIRE_UNITS.map(|(_, unit)| unit.name())))
        }
        unit => Ok(unit.unwrap_or_default()),
    };
    let number = |node: Option<Node<'_>>| node?.parse("60", parse_number);
    let replaced = |item| text(fields(item, "- name: general", ["name"])[0], "name: general");
    LimitSpec {
        window: FixedWindow {
            count: number(count).unwrap_or(0),
            unit: (unit.filter(|&unit| !text(Some(unit), "unit: minute").is_empty()))
                .and_then(|unit| unit.parse("unit: minute", parse_unit))
                .unwrap_or_default(),
            multiplier: number(multiplier),
        },
        unlimited,
        name: text(name, "name: general"),
        replaces: replaces.into_iter().flat_map(Node::items).map(replaced).collect(),
    }
}

fn text<'a>(node: Option<Node<'a>>, example: &str) -> &'a str {
    node.and_then(|node| node.verbatim(example)).unwrap_or_default()
}

fn is_on(switch: Option<Node<'_>>) -> bool {
    switch.and_then(Node::switch).unwrap_or(false)
}

fn parse_number(text: &str) -> Result<u32, Mistake> {
    if text.len() > 1 && text.starts_with('0') {
        let cause =
            format!("`{text}` is ambiguous: envoyproxy/ratelimit would not read it as decimal");
        return Err(Mistake::new(cause, "write it without the 0 in front"));
    }
    parse_amount(text)?.try_into().map_err(|_| {
        Mistake::new(format!("`{text}` is above {}", u32::MAX), "use Weir's own format for more")
    })
}

fn read_struct(map: Node<'_>) -> Struct {
    let fields =
        map.entries("{ plan: gold }").map(|entry| (entry.name.to_owned(), read_value(entry.value)));
    Struct { fields: fields.collect() }
}

fn read_value(node: Node<'_>) -> Value {
    let kind = if node.is_map() {
        Kind::StructValue(read_struct(node))
    } else if node.is_list() {
        Kind::ListValue(ListValue { values: node.items().map(read_value).collect() })
    } else if node.is_empty() {
        Kind::NullValue(0)
    } else {
        let text = text(Some(node), "plan: gold");
        let typed = || {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            number.map(Kind::NumberValue).or(text.to_lowercase().parse().ok().map(Kind::BoolValue))
        };
        node.is_typed().then(typed).flatten().unwrap_or_else(|| Kind::StringValue(text.to_owned()))
    };
    Value { kind: Some(kind) }
}
