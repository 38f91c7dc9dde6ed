//! The statistics as envoyproxy/ratelimit's default mapping gives them to Prometheus.

use std::{fmt::Write, time::Instant};

use itertools::Itertools;

use super::{Statistics, hits::KINDS};
use crate::telemetry::quoted;

const PREFIX: &str = "ratelimit_service_";
const METHOD: &str = "grpc_method=\"ShouldRateLimit\"";
const BUCKET_MILLIS: [usize; 11] = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000];

fn heading(page: &mut String, name: &str, kind: &str) -> std::fmt::Result {
    writeln!(page, "# HELP {PREFIX}{name} As envoyproxy/ratelimit counts it.")?;
    writeln!(page, "# TYPE {PREFIX}{name} {kind}")
}

impl Statistics {
    /// Adds the statistics to the page that Prometheus scrapes.
    pub fn render(&self, page: &mut String) -> std::fmt::Result {
        let labelled = |(group, counts): (String, _)| {
            let labels = ["domain", "key1", "key2"].iter().zip(group.split('.'));
            (labels.map(|(label, value)| format!("{label}={}", quoted(value))).join(","), counts)
        };
        let by_labels =
            self.hits.read_groups(Instant::now()).into_iter().map(labelled).collect_vec();
        for (index, kind) in KINDS.iter().enumerate() {
            heading(page, &format!("rate_limit_{kind}"), "counter")?;
            for (labels, counts) in &by_labels {
                writeln!(page, "{PREFIX}rate_limit_{kind}{{{labels}}} {}", counts[index])?;
            }
        }

        let mut last_name = None;
        for ((_, series), count) in self.events() {
            let name = series.split('{').next().unwrap_or(series);
            if last_name.replace(name) != Some(name) {
                heading(page, name, "counter")?;
            }
            writeln!(page, "{PREFIX}{series} {count}")?;
        }

        let calls = self.durations();
        let total: u64 = calls.iter().sum();
        heading(page, "total_requests", "counter")?;
        writeln!(page, "{PREFIX}total_requests{{{METHOD}}} {total}")?;
        let time = format!("{PREFIX}response_time_seconds");
        heading(page, "response_time_seconds", "histogram")?;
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
