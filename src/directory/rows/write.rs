//! Writes tenants as they can be read again.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cells::is_risky;
use crate::{
    directory::{Baseline, Entry, Override},
    policy::{Domain, KeyHash},
};

const HEADER: [&str; 7] =
    ["tenant", "tier", "timezone", "cycle_day", "keys", "revoked_keys", "limits"];

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Csv,
    Jsonl,
}

/// Part of a file. The first has the header.
pub fn write(entries: &[Arc<Entry>], domain: &Domain, format: Format, is_first: bool) -> Vec<u8> {
    let rows = entries.iter().map(|entry| cells(entry, domain));
    if format == Format::Jsonl {
        let objects = rows
            .map(|cells| HEADER.map(String::from).into_iter().zip(cells).collect::<Map<_, _>>());
        return objects
            .flat_map(|object| format!("{}\n", Value::from(object)).into_bytes())
            .collect();
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header = is_first.then(|| HEADER.map(String::from));
    for row in header.into_iter().chain(rows.map(|cells| cells.map(|cell| guarded(as_text(&cell)))))
    {
        writer.write_record(row).expect("a list of bytes takes any row");
    }
    writer.into_inner().expect("a list of bytes takes any row")
}

fn cells(entry: &Entry, domain: &Domain) -> [Value; HEADER.len()] {
    let record = &entry.record;
    let keys = |keys: &[KeyHash]| keys.iter().map(KeyHash::to_string).collect();
    // One that a change of tier or policy has left with no effect could not be imported.
    let baseline = Baseline::of(domain, entry.tenant_name(), record);
    let has_effect = |it: &Override| baseline.lay([it])[0].is_ok();
    let lasting = record.overrides.iter().filter(|it| it.until.is_none() && has_effect(it));
    [
        entry.tenant_name().into(),
        json!(record.tier),
        json!(record.timezone),
        record.cycle_day.into(),
        keys(&record.keys),
        keys(&record.revoked),
        lasting.map(|it| (&*it.limit, &*it.value)).collect(),
    ]
}

/// A list's items, and a map's as `name=value`, have `;` between them.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_owned(),
        Value::Array(items) => items.iter().map(as_text).join(";"),
        Value::Object(fields) => {
            fields.iter().map(|(name, it)| format!("{name}={}", as_text(it))).join(";")
        }
        other => other.to_string(),
    }
}

fn guarded(cell: String) -> String {
    if is_risky(&cell) { format!("'{cell}") } else { cell }
}
