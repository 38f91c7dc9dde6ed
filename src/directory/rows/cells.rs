//! What the cells of a row mean. No message here may show a key.

use itertools::Itertools;
use serde_json::Value;

use super::{Row, write::as_text};
use crate::policy::{KeyHash, Mistake, parse_day, parse_key};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Tenant,
    Tier,
    Timezone,
    CycleDay,
    Keys,
    Revoked,
    Limits,
}

impl Field {
    /// Whether any change to a value would silently make it another's.
    fn is_identity(self) -> bool {
        matches!(self, Self::Tenant | Self::Keys | Self::Revoked)
    }
}

/// How databases write an empty cell.
pub const NULLS: [&str; 2] = ["NULL", "\\N"];
/// What stands for no key. Taken as one, it would be a key that anyone can guess.
const NO_KEY: [&str; 9] = ["", "-", "#n/a", "n/a", "na", "nan", "nil", "none", "null"];

/// Whether a cell needs a `'` before it to be taken as it is, and not as a formula or as empty.
pub fn is_risky(cell: &str) -> bool {
    cell.starts_with(['=', '+', '-', '@', '\'']) || NULLS.contains(&cell) || is_rounded(cell)
}

/// As a spreadsheet writes a long number: `1.23457E+11`.
fn is_rounded(cell: &str) -> bool {
    (cell.contains("E+") || cell.contains("e+")) && cell.replace(',', ".").parse::<f64>().is_ok()
}

fn rounded() -> Mistake {
    Mistake::new(
        "a name or key has been rounded as if it were a number",
        "export that column as text",
    )
}

/// A cell of a CSV file as JSON would have it.
pub fn from_text(field: Field, cell: &str) -> Result<Value, Mistake> {
    let cell = cell.trim();
    let is_list = matches!(field, Field::Keys | Field::Revoked | Field::Limits);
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

pub fn to_row(
    line: u64,
    cells: impl Iterator<Item = Result<(Field, Value), Mistake>>,
) -> Result<Row, Mistake> {
    let mut row = Row { line, ..Row::default() };
    for cell in cells {
        let (field, cell) = cell?;
        let text = as_text(&cell);
        match field {
            _ if text.is_empty() => {}
            _ if field.is_identity() && cell.is_f64() => return Err(rounded()),
            Field::Tenant if cell.is_array() || cell.is_object() => {
                return Err(Mistake::new("the tenant is not a name", "give it as a string"));
            }
            Field::Tenant => row.tenant = text,
            Field::Tier => row.tier = Some(text),
            Field::Timezone => row.timezone = Some(text),
            Field::CycleDay => row.cycle_day = Some(day(&text)?),
            Field::Keys => row.keys = keys(&cell)?,
            Field::Revoked => row.revoked = keys(&cell)?,
            Field::Limits => row.limits = items(&text, ";|\n").map(limit).try_collect()?,
        }
    }
    if row.tenant.is_empty() {
        return Err(Mistake::new("this row has no tenant", "name it, or remove the row"));
    }
    Ok(row)
}

/// Also in a spreadsheet's format for numbers, such as `15.00`.
fn day(text: &str) -> Result<i8, Mistake> {
    let number = text.replace(',', ".").parse::<f64>().ok();
    parse_day(text)
        .or_else(|mistake| number.and_then(|it| parse_day(&it.to_string()).ok()).ok_or(mistake))
}

/// Also as a database or Python writes a list: `{a,b}` or `['a', 'b']`.
fn items<'a>(text: &'a str, separators: &'static str) -> impl Iterator<Item = &'a str> {
    let inside = |text: &'a str, pairs: [(char, char); 2]| {
        let inside = |(open, close): (char, char)| text.strip_prefix(open)?.strip_suffix(close);
        pairs.into_iter().find_map(inside).unwrap_or(text)
    };
    let items = inside(text, [('{', '}'), ('[', ']')]).split(move |it| separators.contains(it));
    items.map(move |it| inside(it.trim(), [('"', '"'), ('\'', '\'')])).filter(|it| !it.is_empty())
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
    let (name, value) = text.split_once('=').ok_or_else(|| {
        Mistake::new("a limit has no `=`", "write them like `minute=1000/min; daily=unlimited`")
    })?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
