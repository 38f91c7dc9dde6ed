//! Lays out the columns of an export, which are the same in CSV and in JSON.

use compact_str::{CompactString, ToCompactString};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    directory::rows::guarded,
    policy::HistorySettings,
    telemetry::OTHER,
    usage::{Dimension, Group, MeterSums, UsageSums},
};

const OVERAGE: &str = "_overage";
const IN_MEMORY: &str = "a list of bytes takes any row";

/// A column of numbers.
struct Measure {
    name: String,
    source: MeasureSource,
}

enum MeasureSource {
    Requests,
    Refusals,
    RequestOverage,
    Amount(CompactString),
    Overage(CompactString),
}

/// The columns of the dimensions, and then those of the measures.
pub struct Columns {
    dimensions: Vec<String>,
    measures: Vec<Measure>,
    /// These meters have columns, and any further ones count as `other`.
    meters: Vec<CompactString>,
}

impl Columns {
    /// There is a column for each meter of the `overall` sums.
    pub fn new(by: &[Dimension], overall: &UsageSums) -> Self {
        let dimensions = by.iter().map(|dimension| dimension.name().to_owned()).collect_vec();
        let name_of = |meter: &str| {
            let is_taken = HistorySettings::COLUMNS.contains(&meter)
                || dimensions.iter().any(|name| name == meter)
                || meter.ends_with(OVERAGE)
                || meter.starts_with("meter:");
            if is_taken { format!("meter:{meter}") } else { meter.to_owned() }
        };
        let meters = overall.meters.iter().sorted_by_key(|meter| &meter.name).collect_vec();
        let amounts =
            meters.iter().map(|it| (name_of(&it.name), MeasureSource::Amount(it.name.clone())));
        let of_requests = (overall.overage != 0)
            .then(|| (format!("requests{OVERAGE}"), MeasureSource::RequestOverage));
        let overages = meters.iter().filter(|meter| meter.overage != 0);
        let overages = overages
            .map(|it| (name_of(&it.name) + OVERAGE, MeasureSource::Overage(it.name.clone())));
        let calls = [
            ("requests".into(), MeasureSource::Requests),
            ("refusals".into(), MeasureSource::Refusals),
        ];
        let measures = calls.into_iter().chain(amounts).chain(of_requests).chain(overages);
        Self {
            measures: measures.map(|(name, source)| Measure { name, source }).collect(),
            meters: meters.iter().map(|meter| meter.name.clone()).collect(),
            dimensions,
        }
    }

    /// Describes the measures.
    pub fn describe(&self) -> Vec<Value> {
        self.measures.iter().map(|measure| json!({ "name": measure.name })).collect()
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.dimensions.iter().chain(self.measures.iter().map(|measure| &measure.name))
    }

    /// Writes each measure of a group as a decimal number.
    fn numbers(&self, sums: &UsageSums) -> impl Iterator<Item = CompactString> {
        let of_meter = |column: &str, part: fn(&MeterSums) -> i64| {
            let counts_in = |meter: &&MeterSums| {
                meter.name == column || column == OTHER && !self.meters.contains(&meter.name)
            };
            sums.meters.iter().filter(counts_in).map(part).fold(0, i64::saturating_add)
        };
        self.measures.iter().map(move |Measure { source, .. }| {
            let number = match source {
                MeasureSource::Requests => sums.requests,
                MeasureSource::Refusals => sums.refusals,
                MeasureSource::RequestOverage => sums.overage,
                MeasureSource::Amount(meter) => of_meter(meter, |it| it.amount),
                MeasureSource::Overage(meter) => of_meter(meter, |it| it.overage),
            };
            number.to_compact_string()
        })
    }

    pub fn csv_header(&self) -> Vec<u8> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.names().cloned().map(guarded)).expect(IN_MEMORY);
        writer.into_inner().expect(IN_MEMORY)
    }

    pub fn csv_rows(&self, groups: &[Group]) -> Vec<u8> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for Group { values, sums } in groups {
            let texts = values.iter().map(|value| guarded(value.to_string()).into());
            writer.write_record(texts.chain(self.numbers(sums))).expect(IN_MEMORY);
        }
        writer.into_inner().expect(IN_MEMORY)
    }

    /// Writes groups as members of a list. A number keeps its digits, since it is never a float here.
    pub fn json_rows(&self, groups: &[Group], is_first: bool) -> Vec<u8> {
        let names = self.names().map(|name| json!(name).to_string()).collect_vec();
        let rows = groups.iter().format_with(",", |Group { values, sums }, write| {
            let texts = values.iter().map(|value| json!(Some(value).filter(|it| !it.is_empty())));
            let cells = texts.map(|text| text.to_compact_string()).chain(self.numbers(sums));
            let members = names.iter().zip(cells);
            let members = members
                .format_with(",", |(name, cell), write| write(&format_args!("{name}:{cell}")));
            write(&format_args!("\n{{{members}}}"))
        });
        format!("{}{rows}", if is_first { "" } else { "," }).into_bytes()
    }
}
