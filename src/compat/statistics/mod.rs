//! Keeps the statistics of envoyproxy/ratelimit under its names, so that its dashboards go on
//! working.
//!
//! Hits, events and the durations of calls come in. Lines for Prometheus and for statsd go out.

mod hits;
mod page;
pub mod statsd;

use std::{sync::Arc, time::Duration};

use self::hits::HitsTable;
pub use self::hits::{Hits, HitsOutcome};
use crate::{
    per_worker::{Count, Counts},
    telemetry::CallMetrics,
};

/// A slower call counts as this slow.
const MAX_MILLIS: usize = 10_000;

/// Something that is counted for the service as a whole.
#[derive(Clone, Copy)]
pub enum Event {
    ConfigLoaded,
    ConfigFailed,
    GlobalShadow,
    CallFailed,
}

/// For each event, its name in statsd and its series in Prometheus.
const EVENT_NAMES: [(&str, &str); 4] = [
    ("config_load_success", "config_load_success"),
    ("config_load_error", "config_load_error"),
    ("global_shadow_mode", "global_shadow_mode"),
    ("call.should_rate_limit.service_error", "should_rate_limit_error{err_type=\"service_error\"}"),
];
/// These are the same two names for the store's failures, which Weir's own metrics count.
const STORE_FAILURE_NAMES: (&str, &str) =
    ("call.should_rate_limit.redis_error", "should_rate_limit_error{err_type=\"redis_error\"}");

/// All that envoyproxy/ratelimit would have counted in this process.
pub struct Statistics {
    pub(super) hits: HitsTable,
    metrics: Arc<CallMetrics>,
    events: Counts<{ EVENT_NAMES.len() }>,
    /// For each whole number of milliseconds, this counts the gRPC calls that took so long.
    durations: Box<[Count]>,
}

impl Statistics {
    pub fn new(metrics: Arc<CallMetrics>, max_series: usize) -> Self {
        let durations = (0..=MAX_MILLIS).map(|_| Count::default()).collect();
        Self { hits: HitsTable::new(max_series), metrics, events: Default::default(), durations }
    }

    pub fn count(&self, event: Event) {
        self.events.add(event as usize, 1);
    }

    /// Counts a `ShouldRateLimit` call that came by gRPC.
    pub fn served(&self, took: Duration) {
        self.durations[MAX_MILLIS.min(took.as_millis() as usize)].increment();
    }

    /// Gives each event's names in statsd and in Prometheus, with its count.
    fn events(&self) -> impl Iterator<Item = ((&str, &str), u64)> {
        let events = EVENT_NAMES.into_iter().zip(self.events.read());
        events.chain([(STORE_FAILURE_NAMES, self.metrics.store_failures.read())])
    }

    fn durations(&self) -> Vec<u64> {
        self.durations.iter().map(Count::read).collect()
    }
}
