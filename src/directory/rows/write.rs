//! Writes tenants in a form that an import reads again.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cells::{LIMIT_SEPARATORS, as_text, is_risky};
use crate::{
    directory::{Baseline, IndexEntry},
    policy::{Domain, KeyHash},
};

/// The last column is written only for a domain that has balances.
const HEADER: [&str; 8] = [
    "tenant",
    "tier",
    "timezone",
    "cycle_day",
    "keys",
    "revoked_keys",
    "limits",
    "opening_balances",
];

/// What each tenant has left of each of its balances, by their names.
pub type OpeningBalances = HashMap<String, Map<String, Value>>;

/// The kind of file that an export writes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    #[default]
    Csv,
    Jsonl,
}

/// Writes one part of a file. The first part of a CSV file has the header.
pub fn write(
    entries: &[Arc<IndexEntry>],
    domain: &Domain,
    balances: &OpeningBalances,
    format: ExportFormat,
    is_first: bool,
) -> Vec<u8> {
    let columns = HEADER.len() - usize::from(domain.balances.is_empty());
    let rows = entries.iter().map(|entry| cells(entry, domain, balances));
    if format == ExportFormat::Jsonl {
        let objects = rows.map(|cells| {
            HEADER.map(String::from).into_iter().zip(cells).take(columns).collect::<Map<_, _>>()
        });
        return objects
            .flat_map(|object| format!("{}\n", Value::from(object)).into_bytes())
            .collect();
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = is_first.then(|| HEADER.map(String::from));
    let rows = rows.map(|cells| cells.map(|cell| guarded(as_cell(&cell))));
    for row in header.into_iter().chain(rows) {
        writer.write_record(&row[..columns]).expect("a list of bytes takes any row");
    }
    writer.into_inner().expect("a list of bytes takes any row")
}

fn cells(entry: &IndexEntry, domain: &Domain, balances: &OpeningBalances) -> [Value; HEADER.len()] {
    let record = &entry.record;
    let valid = record.keys.iter().map(|&key| match record.attributes_of(key) {
        Some(attributes) => {
            let mut object = json!(attributes);
            object["key"] = key.to_string().into();
            object
        }
        None => key.to_string().into(),
    });
    // An override that a change of tier or policy has left with no effect could not be imported.
    let lasting = record.overrides.iter().filter(|it| it.until.is_none()).collect_vec();
    let applied = Baseline::of(domain, entry.tenant_name(), record).apply(lasting.iter().copied());
    let lasting = lasting.iter().zip(applied.effects).filter(|(_, rule)| rule.is_ok());
    [
        entry.tenant_name().into(),
        json!(record.tier),
        json!(record.timezone),
        record.cycle_day.into(),
        valid.collect(),
        record.revoked.iter().map(KeyHash::to_string).collect(),
        lasting.map(|(it, _)| (it.target.to_cell(), &*it.value)).collect(),
        balances.get(entry.tenant_name()).cloned().unwrap_or_default().into(),
    ]
}

/// Writes a value as a cell of a CSV file. What a plain list cannot hold is written as JSON.
fn as_cell(value: &Value) -> String {
    let needs_json = match value {
        Value::Array(keys) => keys.iter().any(Value::is_object),
        Value::Object(limits) => {
            limits.keys().any(|target| target.contains(|it| LIMIT_SEPARATORS.contains(it)))
        }
        _ => false,
    };
    if needs_json { value.to_string() } else { as_text(value) }
}

/// Keeps a spreadsheet from running a cell as a formula.
pub fn guarded(cell: String) -> String {
    if is_risky(&cell) { format!("'{cell}") } else { cell }
}
