//! Runs a worker, which is a thread that takes its connections' calls from socket to store and
//! back. It has a runtime and store connections of its own, so no call crosses a thread.

use std::{sync::Arc, thread, time::Duration};

use arc_swap::ArcSwap;
use tokio::sync::{mpsc, watch};
use tonic_health::server::HealthReporter;

use super::{connections::OpenConnections, listener::Accepted, settings::Port};
use crate::{
    api::{
        Frontend,
        gate::{CallerTokens, Gate},
        grpc, http,
    },
    compat::{ActivePolicy, Statistics},
    counters::Backend,
    decision::Limiter,
    directory::TenantIndexes,
    policy::Addresses,
    storage::Clock,
    telemetry::CallMetrics,
    usage::UsageBuffer,
    webhooks::Crossings,
};

/// What all workers share.
pub struct WorkerContext {
    pub active: Arc<ArcSwap<ActivePolicy>>,
    pub backend: Backend,
    pub indexes: Arc<TenantIndexes>,
    pub metrics: Arc<CallMetrics>,
    pub statistics: Arc<Statistics>,
    pub crossings: Option<Arc<Crossings>>,
    pub usage: Arc<UsageBuffer>,
    pub grpc_health: HealthReporter,
    pub healthy: watch::Receiver<bool>,
    pub trusted_proxies: Addresses,
    pub callers: CallerTokens,
    pub max_in_flight: u32,
    pub max_connection_age: Duration,
}

impl WorkerContext {
    /// Makes a limiter that has its own connections to the store, on the current runtime.
    pub fn limiter(&self) -> Limiter {
        let store = self.backend.open(Clock::default());
        Limiter::new(Arc::clone(&self.indexes), store, Arc::clone(&self.metrics))
            .with_crossings(self.crossings.clone())
            .with_history(Arc::clone(&self.usage))
    }
}

/// The main thread's handle on a worker.
pub struct Worker {
    /// The queue is bounded by the number of connections that a port accepts.
    inbox: mpsc::UnboundedSender<(Port, Accepted)>,
    thread: thread::JoinHandle<()>,
}

impl Worker {
    pub fn start(number: usize, shared: &WorkerContext) -> anyhow::Result<Self> {
        let (inbox, mut accepted_connections) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let limiter = {
            let _on_its_runtime = runtime.enter();
            Arc::new(shared.limiter().with_max_in_flight(shared.max_in_flight))
        };
        let gate = Gate::new(shared.callers.clone(), Arc::clone(&limiter));
        let frontend = Arc::new(Frontend::new(
            limiter,
            Arc::clone(&shared.active),
            Arc::clone(&shared.statistics),
        ));
        let grpc = Arc::new(grpc::GrpcServices::new(
            Arc::clone(&frontend),
            gate.clone(),
            shared.grpc_health.clone(),
        )?);
        let http = http::DecisionService::new(
            frontend,
            gate,
            shared.trusted_proxies.clone(),
            shared.healthy.clone(),
        );
        let max_age = shared.max_connection_age;

        let work = async move {
            crate::per_worker::become_worker(number);
            let connections = OpenConnections::new();
            while let Some((port, accepted)) = accepted_connections.recv().await {
                match port {
                    Port::Grpc => connections.serve_grpc(accepted, Arc::clone(&grpc), max_age),
                    _ => connections.serve_http(accepted, http.clone()),
                }
            }
            connections.drain().await;
        };
        let thread = thread::Builder::new()
            .name("weir-worker".into())
            .spawn(move || runtime.block_on(work))?;
        Ok(Self { inbox, thread })
    }

    pub fn hand_over(&self, port: Port, accepted: Accepted) {
        // The worker listens until this handle is gone.
        let _ = self.inbox.send((port, accepted));
    }

    /// Begins to drain at once. The future ends when the worker has.
    pub fn drain(self) -> impl Future {
        let Self { inbox, thread } = self;
        drop(inbox);
        tokio::task::spawn_blocking(|| thread.join())
    }
}
