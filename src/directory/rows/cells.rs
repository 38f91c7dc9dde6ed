//! Reads the cells of a row. No message here may show a key.

use itertools::Itertools;
use serde_json::Value;

use super::TenantRow;
use crate::policy::{KeyHash, Mistake, parse_day, parse_key};

/// What a column says of a tenant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TenantField {
    Tenant,
    Tier,
    Timezone,
    CycleDay,
    Keys,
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
            TenantField::Keys => row.keys = keys(&cell)?,
            TenantField::Revoked => row.revoked = keys(&cell)?,
            TenantField::Limits => row.limits = items(&text, ";|\n").map(limit).try_collect()?,
            TenantField::OpeningBalances => {
                row.opening_balances = items(&text, ";|\n").map(balance).try_collect()?
            }
        }
    }
    if row.tenant.is_empty() {
        return Err(Mistake::new("this row has no tenant", "name it, or remove the row"));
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

fn keys(cell: &Value) -> Result<Vec<KeyHash>, Mistake> {
    let list = cell.as_array().map_or(std::slice::from_ref(cell), Vec::as_slice);
    if list.iter().any(|item| item.is_object() || item.is_array()) {
        return Err(Mistake::new(
            "a key is not a string",
            "list the keys alone; attributes belong in the policy",
        ));
    }
    let keys = match cell {
        Value::String(text) if text.contains('|') => {
            return Err(Mistake::new(
                "a `|` may be part of a key or stand between two",
                "put `;` between keys, or write them as a JSON list like [\"1|abc\"]",
            ));
        }
        Value::String(text) => items(text.trim(), ",;\n").map(String::from).collect_vec(),
        _ => list.iter().map(as_text).collect(),
    };
    let is_key = |key: &&String| !NO_KEY.iter().any(|none| none.eq_ignore_ascii_case(key));
    keys.iter().filter(is_key).map(|key| parse_key(key)).collect()
}

fn limit(text: &str) -> Result<(String, String), Mistake> {
    name_and_value(text).ok_or_else(|| {
        Mistake::new("a limit has no `=`", "write them like `minute=1000/min; daily=unlimited`")
    })
}

fn balance(text: &str) -> Result<(String, String), Mistake> {
    name_and_value(text)
        .ok_or_else(|| Mistake::new("a balance has no `=`", "write it like `credits=$12.50`"))
}

fn name_and_value(text: &str) -> Option<(String, String)> {
    text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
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
