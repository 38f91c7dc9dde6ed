//! The statistics as envoyproxy/ratelimit's default mapping gives them to Prometheus.

use std::{collections::BTreeMap, fmt::Write};

use itertools::Itertools;

use super::{Statistics, hits::KINDS};
use crate::telemetry::quoted;

const PREFIX: &str = "ratelimit_service_";
const METHOD: &str = "grpc_method=\"ShouldRateLimit\"";
const BUCKET_MILLIS: [usize; 11] = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000];

impl Statistics {
    pub(in crate::telemetry) fn render(&self, page: &mut String) -> std::fmt::Result {
        // Labels hold two levels of a path, and what is deeper is summed.
        let mut by_labels: BTreeMap<String, [u64; KINDS.len()]> = BTreeMap::new();
        for (name, counts) in self.hits.read() {
            let labels = ["domain", "key1", "key2"].iter().zip(name.split('.'));
            let labels =
                labels.map(|(label, value)| format!("{label}={}", quoted(value))).join(",");
            let sums = by_labels.entry(labels).or_default();
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        for (place, kind) in KINDS.iter().enumerate() {
            writeln!(page, "# TYPE {PREFIX}rate_limit_{kind} counter")?;
            for (labels, counts) in &by_labels {
                writeln!(page, "{PREFIX}rate_limit_{kind}{{{labels}}} {}", counts[place])?;
            }
        }

        let mut last_name = None;
        for ((_, series), count) in self.events() {
            let name = series.split('{').next().unwrap_or(series);
            if last_name.replace(name) != Some(name) {
                writeln!(page, "# TYPE {PREFIX}{name} counter")?;
            }
            writeln!(page, "{PREFIX}{series} {count}")?;
        }

        let calls = self.calls();
        let total: u64 = calls.iter().sum();
        writeln!(page, "# TYPE {PREFIX}total_requests counter")?;
        writeln!(page, "{PREFIX}total_requests{{{METHOD}}} {total}")?;
        let time = format!("{PREFIX}response_time_seconds");
        writeln!(page, "# TYPE {time} histogram")?;
        for millis in BUCKET_MILLIS {
            let (seconds, count) = (millis as f64 / 1000.0, calls[..=millis].iter().sum::<u64>());
            writeln!(page, "{time}_bucket{{{METHOD},le=\"{seconds}\"}} {count}")?;
        }
        let millis: u64 = (0..).zip(&calls).map(|(millis, count)| millis * count).sum();
        writeln!(page, "{time}_bucket{{{METHOD},le=\"+Inf\"}} {total}")?;
        writeln!(page, "{time}_sum{{{METHOD}}} {}", millis as f64 / 1000.0)?;
        writeln!(page, "{time}_count{{{METHOD}}} {total}")
    }
}
