//! Works out whether decisions can be made, and tells the health checks of both protocols.

use std::{convert::Infallible, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tonic_health::server::HealthReporter;

use super::{Settings, stores::Stores};
use crate::{api, compat::ActivePolicy, counters::Backend, directory::TenantIndexes};

const CHECK_EVERY: Duration = Duration::from_millis(100);

/// The service's health, and what it depends on.
pub struct Health<'a> {
    pub grpc: HealthReporter,
    pub http: watch::Sender<bool>,
    settings: &'a Settings,
    backend: Backend,
    indexes: Arc<TenantIndexes>,
    active: Arc<ArcSwap<ActivePolicy>>,
    /// The store has been reached at least once. Until then, a wrong address for Redis must not
    /// pass for an outage.
    has_known_store: bool,
}

impl<'a> Health<'a> {
    pub async fn new(
        settings: &'a Settings,
        stores: &Stores,
        active: Arc<ArcSwap<ActivePolicy>>,
    ) -> Self {
        let (backend, indexes) = (stores.backend.clone(), Arc::clone(&stores.directory.indexes));
        let (grpc, http) = (HealthReporter::new(), watch::Sender::new(false));
        // A snapshot of the directory shows that an earlier run has reached it.
        let has_known_store = backend.has_answered() || !indexes.is_loading();
        let mut health = Self { grpc, http, settings, backend, indexes, active, has_known_store };
        let healthy = health.check();
        health.set(healthy).await;
        health
    }

    pub async fn set(&self, healthy: bool) {
        api::grpc::report_health(&self.grpc, healthy).await;
        self.http.send_replace(healthy);
    }

    /// Keeps the health up to date for good.
    pub async fn follow(&mut self) -> Infallible {
        loop {
            let healthy = self.check();
            if healthy != *self.http.borrow() {
                self.set(healthy).await;
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    fn check(&mut self) -> bool {
        let (reachable, active) = (self.backend.is_reachable(), self.active.load());
        let is_up = self.backend.is_up();
        metrics::gauge!("weir_store_up").set(u8::from(is_up));
        self.has_known_store |= reachable;
        (is_up || self.has_known_store && !self.settings.healthy_needs_store)
            && !(self.indexes.is_loading() && active.has_tenants())
            && (active.is_loaded || self.settings.start_without_policy)
            && !(self.settings.healthy_needs_domain && active.policy.domains().is_empty())
    }
}
