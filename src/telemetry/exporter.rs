//! The page that Prometheus scrapes.

use std::sync::Arc;

use metrics::{describe_counter, describe_gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

use super::{CallMetrics, series::CallCounter};

/// Collects the metrics of the whole process, and writes them out for Prometheus.
#[derive(Clone)]
pub struct Exporter {
    handle: PrometheusHandle,
    pub calls: Arc<CallMetrics>,
}

impl Exporter {
    /// Call this once in a process, before any metric is made.
    pub fn install(max_limited_series: usize) -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new().install_recorder()?;
        describe();
        Ok(Self { handle, calls: Arc::new(CallMetrics::new(max_limited_series)) })
    }

    pub fn render(&self) -> String {
        CallCounter::flush_all();
        let mut page = self.handle.render();
        let calls = &self.calls;
        for counter in [&calls.refusals, &calls.shadow_refusals, &calls.near_calls] {
            counter.render(&mut page, std::time::Instant::now());
        }
        for histogram in [&calls.decision_seconds, &calls.store_seconds] {
            histogram.render(&mut page).expect("a string takes any text");
        }
        page
    }
}

fn describe() {
    describe_counter!("weir_decisions_total", "Decisions, by their result.");
    describe_counter!("weir_degraded_total", "Decisions made without the store.");
    describe_counter!(
        "weir_limit_applied_total",
        "Calls that a limit applied to. It stays at 0 for a dead rule."
    );
    describe_counter!(
        "weir_per_missing_total",
        "Calls counted by their client for lack of a `per` attribute."
    );
    describe_counter!("weir_unknown_domain_total", "Calls for a domain that no policy has.");
    describe_counter!(
        "weir_invalid_calls_total",
        "Calls that were not valid, and got no decision."
    );
    describe_counter!("weir_store_errors_total", "Questions that the store did not answer.");
    describe_counter!("weir_policy_reloads_total", "Tries to reload the policy, by their result.");
    describe_counter!(
        "weir_lease_missing_total",
        "Requests without the lease that a limit with concurrent, count or adapt needs."
    );
    describe_counter!("weir_unknown_meter_total", "Amounts of a meter that the policy lacks.");
    describe_counter!("weir_unknown_endpoint_total", "Calls that name an unknown endpoint.");
    describe_counter!("weir_unknown_tier_total", "Calls that bring an unknown tier.");
    describe_counter!("weir_method_missing_total", "Calls that lack their endpoint's method.");
    describe_counter!("weir_identity_missing_total", "Calls that do not say who makes them.");
    describe_counter!("weir_tls_failures_total", "TLS handshakes of callers that failed.");
    describe_counter!("weir_shed_total", "Calls that were turned away because of overload.");
    describe_counter!("weir_unauthenticated_total", "Calls that lacked the callers' token.");
    describe_counter!("weir_evicted_total", "Keys that were dropped to stay within --max-memory.");
    describe_counter!("weir_debts_lost_total", "Charges made without Redis that it will not get.");
    describe_counter!("weir_webhooks_total", "Webhooks and tries to send them, by their result.");
    describe_gauge!("weir_webhooks_waiting", "Webhooks in the outbox, which all replicas share.");
    describe_gauge!("weir_webhook_oldest_seconds", "How long the oldest of those has waited.");
    describe_counter!("weir_history_lost_total", "Times that some usage history was lost.");
    describe_counter!(
        "weir_history_forgotten_total",
        "Estimates and idempotency keys that the usage history had no room to remember."
    );
    describe_gauge!("weir_history_waiting_bytes", "Usage history that waits for the store.");
    describe_gauge!("weir_debts", "Charges made without Redis that wait to be written to it.");
    describe_gauge!("weir_replicas", "Replicas that divide each limit while Redis is away.");
    describe_gauge!("weir_region_up", "1 while another region is heard.");
    describe_gauge!("weir_region_lag_seconds", "How late another region's charges come here.");
    describe_gauge!("weir_region_backlog_seconds", "How long charges have waited for a region.");
    describe_gauge!("weir_region_backlog_bytes", "Charges in Redis for a region that is behind.");
    describe_gauge!("weir_region_debts", "Charges for a region that wait in this replica.");
    describe_counter!("weir_region_lost_total", "Charges that a region will not get.");
    describe_gauge!("weir_pool_size", "The size that a pool which adapts has now.");
    describe_gauge!("weir_pool_full_size", "Its size while its backend is well.");
    describe_gauge!("weir_held_calls", "Paced calls that are waiting for their turn.");
    describe_gauge!(
        "weir_counters_saved",
        "1 while the embedded store can write its counters to disk."
    );
    describe_gauge!("weir_directory_in_step", "1 while the directory in memory follows the store.");
    describe_gauge!(
        "weir_tenants_without_tier",
        "Tenants of the directory whose tier the policy lacks."
    );
    describe_gauge!(
        "weir_overrides_without_limit",
        "Overrides of the directory whose limit the policy lacks."
    );
    describe_gauge!(
        "weir_admin_tokens_load_ok",
        "1 if the admin tokens on disk are in force, 0 if they failed to load."
    );
    describe_gauge!("weir_store_up", "1 while the store answers.");
    describe_gauge!(
        "weir_embedded_keys",
        "Keys in memory: the embedded store's, or copies of Redis's."
    );
    describe_gauge!(
        "weir_policy_load_ok",
        "1 if the policy on disk is in force, 0 if it failed to load."
    );
    describe_gauge!("weir_policy_loaded_timestamp_seconds", "When the policy in force was loaded.");
}
