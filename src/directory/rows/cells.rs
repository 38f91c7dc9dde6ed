//! Reads the cells of a row. No message here may show a key.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::TenantRow;
use crate::{
    directory::{KeyAttributes, OverrideTarget},
    policy::{KeyHash, Mistake, parse_day, parse_key, parse_pairs},
};

/// What a column says of a tenant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TenantField {
    Tenant,
    Tier,
    Timezone,
    CycleDay,
    Keys,
    /// The cell has the attributes of all the keys in its row.
    KeyAttributes,
    Revoked,
    Limits,
    OpeningBalances,
}

impl TenantField {
    /// Says whether any change to a value would silently make it another's.
    fn is_identity(self) -> bool {
        matches!(self, Self::Tenant | Self::Keys | Self::Revoked)
    }
}

/// Databases write an empty cell in these ways.
pub const NULLS: [&str; 2] = ["NULL", "\\N"];
/// One of these stands between two overrides in a cell.
pub(super) const LIMIT_SEPARATORS: &str = ";|\n";
/// These stand for no key. Taken as a key, each would be one that anyone can guess.
const NO_KEY: [&str; 9] = ["", "-", "#n/a", "n/a", "na", "nan", "nil", "none", "null"];

/// Says whether a cell needs a `'` before it to be taken as it is, and not as a formula or as
/// empty.
pub fn is_risky(cell: &str) -> bool {
    cell.starts_with(['=', '+', '-', '@', '\'', '\t', '\r', '\n'])
        || NULLS.contains(&cell)
        || is_rounded(cell)
}

/// Says whether a cell is a long number as a spreadsheet writes it, such as `1.23457E+11`.
fn is_rounded(cell: &str) -> bool {
    (cell.contains("E+") || cell.contains("e+")) && cell.replace(',', ".").parse::<f64>().is_ok()
}

fn rounded() -> Mistake {
    Mistake::new(
        "a name or key has been rounded as if it were a number",
        "export that column as text",
    )
}

/// Turns a cell of a CSV file into the value that JSON would have.
pub fn from_text(field: TenantField, cell: &str) -> Result<Value, Mistake> {
    let cell = cell.trim();
    let is_list = matches!(
        field,
        TenantField::Keys
            | TenantField::KeyAttributes
            | TenantField::Revoked
            | TenantField::Limits
            | TenantField::OpeningBalances
    );
    Ok(match cell.strip_prefix('\'').filter(|rest| is_risky(rest)) {
        Some(guarded) => guarded.into(),
        None if NULLS.contains(&cell) => Value::Null,
        None if field.is_identity() && is_rounded(cell) => return Err(rounded()),
        None if is_list && cell.starts_with(['[', '{']) => {
            serde_json::from_str(cell).unwrap_or_else(|_| cell.into())
        }
        None => cell.into(),
    })
}

/// Reads a row from its cells, which may come from CSV or from JSON.
pub fn to_row(
    line: u64,
    cells: impl Iterator<Item = Result<(TenantField, Value), Mistake>>,
) -> Result<TenantRow, Mistake> {
    let mut row = TenantRow { line, ..TenantRow::default() };
    let mut of_all_keys = None;
    for cell in cells {
        let (field, cell) = cell?;
        let text = as_text(&cell);
        match field {
            _ if text.is_empty() => {}
            _ if field.is_identity() && cell.is_f64() => return Err(rounded()),
            TenantField::Tenant if cell.is_array() || cell.is_object() => {
                return Err(Mistake::new("the tenant is not a name", "give it as a string"));
            }
            TenantField::Tenant => row.tenant = text,
            TenantField::Tier => row.tier = Some(text),
            TenantField::Timezone => row.timezone = Some(text),
            TenantField::CycleDay => row.cycle_day = Some(day(&text)?),
            TenantField::Keys => (row.keys, row.key_attributes) = keys(&cell)?,
            TenantField::KeyAttributes => of_all_keys = Some(attributes(&cell)?),
            TenantField::Revoked => (row.revoked, _) = keys(&cell)?,
            TenantField::Limits => row.limits = limits(&cell)?,
            TenantField::OpeningBalances => {
                row.opening_balances = items(&text, LIMIT_SEPARATORS).map(balance).try_collect()?
            }
        }
    }
    if row.tenant.is_empty() {
        return Err(Mistake::new("this row has no tenant", "name it, or remove the row"));
    }
    if let Some(pairs) = of_all_keys {
        if row.keys.is_empty() || !row.key_attributes.is_empty() {
            return Err(Mistake::new(
                "`key_attributes` needs keys in its row that have no attributes of their own",
                "list the keys alone, or leave that cell empty",
            ));
        }
        let of_key = |&key: &KeyHash| KeyAttributes::new(key, pairs.clone(), false);
        row.key_attributes = row.keys.iter().map(of_key).try_collect()?;
    }
    Ok(row)
}

/// Reads a day of the month, which a spreadsheet may have written as `15.00`.
fn day(text: &str) -> Result<i8, Mistake> {
    let number = text.replace(',', ".").parse::<f64>().ok();
    parse_day(text)
        .or_else(|mistake| number.and_then(|it| parse_day(&it.to_string()).ok()).ok_or(mistake))
}

/// Splits a list, which a database or Python may have written as `{a,b}` or `['a', 'b']`.
fn items<'a>(text: &'a str, separators: &'static str) -> impl Iterator<Item = &'a str> {
    let inside = |text: &'a str, pairs: [(char, char); 2]| {
        let inside = |(open, close): (char, char)| text.strip_prefix(open)?.strip_suffix(close);
        pairs.into_iter().find_map(inside).unwrap_or(text)
    };
    let items = inside(text, [('{', '}'), ('[', ']')]).split(move |char| separators.contains(char));
    let unquoted = items.map(move |item| inside(item.trim(), [('"', '"'), ('\'', '\'')]));
    unquoted.filter(|item| !item.is_empty())
}

/// Reads a list of keys, and the attributes of those that are written as objects.
fn keys(cell: &Value) -> Result<(Vec<KeyHash>, Vec<KeyAttributes>), Mistake> {
    let list: &[Value] = match cell {
        // Its pieces would otherwise become keys that anyone can guess.
        Value::String(text) if text.contains("attributes\"") || text.contains("attributes'") => {
            return Err(not_a_key());
        }
        Value::String(text) if text.contains('|') => {
            return Err(Mistake::new(
                "a `|` may be part of a key or stand between two",
                "put `;` between keys, or write them as a JSON list like [\"1|abc\"]",
            ));
        }
        Value::String(text) => &items(text.trim(), ",;\n").map(Value::from).collect_vec(),
        Value::Array(list) => list,
        one => std::slice::from_ref(one),
    };
    let (mut keys, mut with_attributes) = (Vec::new(), Vec::new());
    for item in list {
        if item.is_object() || item.is_array() {
            let attributes = key_with_attributes(item)?;
            keys.push(attributes.key);
            with_attributes.push(attributes);
        } else if let Some(key) = Some(as_text(item)).filter(|key| is_key(key)) {
            keys.push(parse_key(&key)?);
        }
    }
    Ok((keys, with_attributes))
}

fn is_key(text: &str) -> bool {
    !NO_KEY.iter().any(|none| none.eq_ignore_ascii_case(text))
}

/// A key with attributes, as the policy writes it too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyObject {
    key: String,
    attributes: Value,
    #[serde(default)]
    self_service: bool,
}

fn not_a_key() -> Mistake {
    Mistake::new(
        "a key is not a string, or a JSON object with `key` and `attributes`",
        r#"write it like {"key": "k-1", "attributes": {"project": "web"}}"#,
    )
}

fn key_with_attributes(item: &Value) -> Result<KeyAttributes, Mistake> {
    let KeyObject { key, attributes: given, self_service } =
        KeyObject::deserialize(item).ok().filter(|_| item.is_object()).ok_or_else(not_a_key)?;
    let key = Some(key.trim()).filter(|key| is_key(key)).ok_or_else(not_a_key)?;
    KeyAttributes::new(parse_key(key)?, attributes(&given)?, self_service)
}

/// Reads attributes from a JSON object, or from text like `project=web`.
fn attributes(cell: &Value) -> Result<Vec<(String, String)>, Mistake> {
    let Value::Object(fields) = cell else { return parse_pairs(&as_text(cell)) };
    if fields.values().any(|value| value.is_object() || value.is_array() || value.is_f64()) {
        return Err(Mistake::new("an attribute's value is not text", "give it as a string"));
    }
    Ok(fields.iter().map(|(name, value)| (name.clone(), as_text(value))).collect())
}

/// Reads overrides, and puts them in the order in which they are applied.
fn limits(cell: &Value) -> Result<Vec<(OverrideTarget, String)>, Mistake> {
    let mut limits: Vec<_> = match cell {
        Value::Object(fields) => {
            let of_field =
                |(name, size): (&String, _)| Ok((OverrideTarget::from_cell(name)?, as_text(size)));
            fields.iter().map(of_field).collect::<Result<_, Mistake>>()?
        }
        _ => items(&as_text(cell), LIMIT_SEPARATORS).map(limit).try_collect()?,
    };
    limits.sort_by_key(|(target, _)| target.stage());
    Ok(limits)
}

fn limit(text: &str) -> Result<(OverrideTarget, String), Mistake> {
    let target_end = text.rfind(']').unwrap_or(0);
    let (rest, size) = text[target_end..].split_once('=').ok_or_else(|| {
        Mistake::new(
            "a limit has no `=`",
            "write them like `minute=1000/min; daily=unlimited; budget[project=web]=50/month`",
        )
    })?;
    Ok((OverrideTarget::from_cell(&text[..target_end + rest.len()])?, size.trim().to_owned()))
}

fn balance(text: &str) -> Result<(String, String), Mistake> {
    let pair =
        text.split_once('=').map(|(name, amount)| (name.trim().into(), amount.trim().into()));
    pair.ok_or_else(|| Mistake::new("a balance has no `=`", "write it like `credits=$12.50`"))
}

/// Writes a value as one cell. A list's items, and a map's as `name=value`, have `;` between them.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(items) => items.iter().map(as_text).join(";"),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{name}={}", as_text(value))).join(";")
        }
        other => other.to_string(),
    }
}
