//! Lays out the columns of an export, which are the same in CSV and in JSON.

use compact_str::{CompactString, ToCompactString, format_compact};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    directory::rows::guarded,
    limit::Notation,
    policy::{Domain, HistorySettings},
    telemetry::OTHER,
    usage::{Dimension, Group, MeterSums, UsageSums},
};

const OVERAGE: &str = "_overage";
const IN_MEMORY: &str = "a list of bytes takes any row";

/// The column of a measure, which is something that calls have used.
struct NumberColumn {
    name: String,
    notation: Notation,
    source: NumberSource,
}

enum NumberSource {
    /// The function picks one of the sums that are not of a meter.
    Calls(fn(&UsageSums) -> i64),
    /// The function picks one of the sums of this meter.
    Meter(CompactString, fn(&MeterSums) -> i64),
}

impl NumberColumn {
    fn of_calls(name: &str, pick: fn(&UsageSums) -> i64) -> Self {
        Self { name: name.into(), notation: Notation::default(), source: NumberSource::Calls(pick) }
    }
}

/// The columns of the dimensions, and then those of the measures.
pub struct Columns {
    dimensions: Vec<String>,
    measures: Vec<NumberColumn>,
    /// These meters have columns, and any further ones count as `other`.
    meters: Vec<CompactString>,
}

impl Columns {
    /// There is a column for each meter of the `overall` sums. There is one for overage where the
    /// policy has a soft limit, or some row has overage.
    pub fn new(domain: &Domain, by: &[Dimension], overall: &UsageSums) -> Self {
        let dimensions = by.iter().map(|dimension| dimension.name().to_owned()).collect_vec();
        let soft = domain.rules().filter(|(_, rule)| rule.options.soft && !rule.shared);
        let soft = soft.map(|(_, rule)| rule.options.meter.as_deref()).unique().collect_vec();
        let mut measures = vec![
            NumberColumn::of_calls("requests", |sums| sums.requests),
            NumberColumn::of_calls("refusals", |sums| sums.refusals),
        ];
        let has_overage = overall.overage != 0 || soft.contains(&None);
        let of_requests =
            NumberColumn::of_calls(&format!("requests{OVERAGE}"), |sums| sums.overage);
        let mut overages = Vec::from_iter(has_overage.then_some(of_requests));

        let meters = overall.meters.iter().map(|it| it.name.clone()).sorted().dedup().collect_vec();
        for meter in &meters {
            // A meter has several sums if the policy has changed its decimals.
            let sums = || overall.meters.iter().filter(|sums| sums.name == meter);
            let decimals = sums().map(|sums| sums.decimals).max().unwrap_or(0);
            let measure = |ending: &str, pick| NumberColumn {
                name: column_name(meter, &dimensions) + ending,
                notation: Notation { decimals, ..domain.notation(meter).clone() },
                source: NumberSource::Meter(meter.clone(), pick),
            };
            measures.push(measure("", |sums| sums.amount));
            if soft.contains(&Some(meter)) || sums().any(|sums| sums.overage != 0) {
                overages.push(measure(OVERAGE, |sums| sums.overage));
            }
        }
        measures.append(&mut overages);
        Self { dimensions, measures, meters }
    }

    /// Describes the measures.
    pub fn describe(&self) -> Vec<Value> {
        let describe = |NumberColumn { name, notation, .. }: &NumberColumn| json!({ "name": name, "symbol": notation.symbol, "decimals": notation.decimals });
        self.measures.iter().map(describe).collect()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.dimensions.iter().chain(self.measures.iter().map(|measure| &measure.name))
    }

    /// Gives a measure of a group, as a whole number of the column's smallest amount.
    fn amount(
        &self,
        NumberColumn { notation, source, .. }: &NumberColumn,
        sums: &UsageSums,
    ) -> i64 {
        let (meter, pick) = match source {
            NumberSource::Calls(pick) => return pick(sums),
            NumberSource::Meter(meter, pick) => (meter, pick),
        };
        let own = sums.meters.iter().filter(|sums| {
            sums.name == meter || meter == OTHER && !self.meters.contains(&sums.name)
        });
        let amounts = own.map(|sums| {
            let finer_by = notation.decimals.saturating_sub(sums.decimals);
            pick(sums).saturating_mul(10_i64.pow(finer_by.into()))
        });
        amounts.fold(0, i64::saturating_add)
    }

    pub fn csv_header(&self) -> Vec<u8> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.names().cloned().map(guarded)).expect(IN_MEMORY);
        writer.into_inner().expect(IN_MEMORY)
    }

    /// Writes amounts with their decimals and no symbol, so that a spreadsheet takes them as numbers.
    pub fn csv_rows(&self, groups: &[Group]) -> Vec<u8> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for Group { values, sums } in groups {
            let texts = values.iter().map(|value| guarded(value.to_string()).into());
            let numbers = self.measures.iter().map(|measure| {
                let amount = self.amount(measure, sums);
                let sign = if amount < 0 { "-" } else { "" };
                format_compact!("{sign}{}", measure.notation.number(amount.unsigned_abs()))
            });
            writer.write_record(texts.chain(numbers)).expect(IN_MEMORY);
        }
        writer.into_inner().expect(IN_MEMORY)
    }

    /// Writes groups as members of a list, each on a line of its own.
    pub fn json_rows(&self, groups: &[Group], is_first: bool) -> Vec<u8> {
        let names = self.names().map(|name| json!(name).to_string()).collect_vec();
        let rows = groups.iter().format_with(",", |Group { values, sums }, write| {
            let texts = values.iter().map(|value| json!(Some(value).filter(|it| !it.is_empty())));
            let numbers = self.measures.iter().map(|it| self.amount(it, sums).to_compact_string());
            let members =
                names.iter().zip(texts.map(|text| text.to_compact_string()).chain(numbers));
            let members = members.map(|(name, cell)| format_compact!("{name}:{cell}"));
            write(&format_args!("\n{{{}}}", members.format(",")))
        });
        format!("{}{rows}", if is_first { "" } else { "," }).into_bytes()
    }
}

/// Names a meter's column, which must not have the name of any other.
fn column_name(meter: &str, dimensions: &[String]) -> String {
    let is_taken = HistorySettings::COLUMNS.contains(&meter)
        || dimensions.iter().any(|name| name == meter)
        || meter.ends_with(OVERAGE)
        || meter.starts_with("meter:");
    if is_taken { format!("meter:{meter}") } else { meter.to_owned() }
}
