//! Counters and histograms that are cheap enough for every call. Each worker writes to its own
//! copy, and the copies are added up when Prometheus scrapes.

use std::{fmt::Write, sync::Arc, time::Duration};

use metrics::Counter;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use parking_lot::Mutex;

use crate::per_worker::{Count, Counts};

/// The upper bounds of a histogram's buckets, in microseconds. One is 20 ms, after which Envoy
/// gives up by default.
const BUCKETS: [u64; 12] =
    [100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 50_000, 100_000, 250_000, 1_000_000];
/// A histogram's row has a count for each bucket and one for all longer times. After them, at this
/// place, comes the sum of all times in nanoseconds.
const SUM: usize = BUCKETS.len() + 1;

/// Each call counter, with the exporter's counter that it stands for.
static CALL_COUNTERS: Mutex<Vec<(Arc<Count>, Counter)>> = Mutex::new(Vec::new());

/// A counter that a call can raise cheaply. Each scrape moves its count to one of the exporter's
/// counters. One that is made by `default` is never exported.
#[derive(Default)]
pub struct CallCounter(Arc<Count>);

impl CallCounter {
    pub fn new(counter: Counter) -> Self {
        let (count, mut counters) = (Arc::default(), CALL_COUNTERS.lock());
        // Each reload of the policy adds counters. Those that are out of use are dropped before the
        // list grows, so it stays bounded even if nothing scrapes.
        if counters.len() == counters.capacity() {
            hand_over(&mut counters);
            let room = counters.len();
            counters.reserve(room);
        }
        counters.push((Arc::clone(&count), counter));
        Self(count)
    }

    pub fn increment(&self) {
        self.0.increment();
    }

    /// Brings the exporter's counters up to date.
    pub(super) fn flush_all() {
        hand_over(&mut CALL_COUNTERS.lock());
    }
}

/// Adds each count to its counter, and forgets those that are no longer in use.
fn hand_over(counters: &mut Vec<(Arc<Count>, Counter)>) {
    counters.retain_mut(|(count, counter)| {
        let is_in_use = Arc::get_mut(count).is_none();
        counter.increment(count.take());
        is_in_use
    });
}

/// A histogram of durations.
pub struct Histogram {
    name: &'static str,
    help: &'static str,
    counts: Counts<{ SUM + 1 }>,
}

impl Histogram {
    pub(super) fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, counts: Counts::default() }
    }

    pub fn record(&self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        self.counts.add(BUCKETS.partition_point(|micros| micros * 1_000 < nanos), 1);
        self.counts.add(SUM, nanos);
    }

    pub(super) fn render(&self, page: &mut String) -> std::fmt::Result {
        let (name, counts, mut calls) = (self.name, self.counts.read(), 0);
        write_help_line(page, name, None, None, self.help);
        write_type_line(page, name, None, None, "histogram");
        let bounds = BUCKETS.iter().map(|&micros| (micros as f64 / 1e6).to_string());
        for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(counts) {
            calls += count;
            writeln!(page, "{name}_bucket{{le=\"{bound}\"}} {calls}")?;
        }
        writeln!(page, "{name}_sum {}\n{name}_count {calls}", counts[SUM] as f64 / 1e9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_counts_the_times_up_to_its_bound() {
        let (histogram, mut page) = (Histogram::new("t", "Test"), String::new());
        for micros in [100, 101, 20_000, 3_000_000] {
            histogram.record(Duration::from_micros(micros));
        }
        histogram.render(&mut page).unwrap();
        for line in [
            "t_bucket{le=\"0.0001\"} 1\nt_bucket{le=\"0.00025\"} 2\n",
            "t_bucket{le=\"0.01\"} 2\nt_bucket{le=\"0.02\"} 3\n",
            "t_bucket{le=\"1\"} 3\nt_bucket{le=\"+Inf\"} 4\nt_sum 3.020201\nt_count 4\n",
        ] {
            assert!(page.contains(line), "{page}");
        }
    }
}
