//! Whether decisions can be made, as each protocol tells it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tonic_health::server::HealthReporter;

use super::{Settings, stores::Stores};
use crate::{api, decision::InForce, directory::Books, store::Backend};

const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Health<'a> {
    pub grpc: HealthReporter,
    pub http: watch::Sender<bool>,
    settings: &'a Settings,
    backend: Backend,
    books: Arc<Books>,
    in_force: Arc<ArcSwap<InForce>>,
    /// Until then, a wrong address for Redis must not pass for an outage.
    has_known_store: bool,
}

impl<'a> Health<'a> {
    pub async fn new(
        settings: &'a Settings,
        stores: &Stores,
        in_force: Arc<ArcSwap<InForce>>,
    ) -> Self {
        let (backend, books) = (stores.backend.clone(), Arc::clone(&stores.directory.books));
        let (grpc, http) = (HealthReporter::new(), watch::Sender::new(false));
        // A snapshot of the directory shows it too.
        let has_known_store = backend.has_answered() || !books.is_loading();
        let mut health = Self { grpc, http, settings, backend, books, in_force, has_known_store };
        let healthy = health.check();
        health.set(healthy).await;
        health
    }

    pub async fn set(&self, healthy: bool) {
        api::grpc::report_health(&self.grpc, healthy).await;
        self.http.send_replace(healthy);
    }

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
        let (reachable, in_force) = (self.backend.is_reachable(), self.in_force.load());
        let is_up = self.backend.is_up();
        metrics::gauge!("weir_store_up").set(u8::from(is_up));
        self.has_known_store |= reachable;
        (is_up || self.has_known_store && !self.settings.healthy_needs_store)
            && !(self.books.is_loading() && in_force.has_tenants())
            && (in_force.is_loaded || self.settings.start_without_policy)
            && !(self.settings.healthy_needs_domain && in_force.policy.domains().is_empty())
    }
}
