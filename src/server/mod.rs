//! The running service: build, serve, drain.

mod connections;
mod reload;
mod settings;
mod worker;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tonic_health::server::HealthReporter;

pub use self::settings::{DEFAULT_GRPC, Settings};
use self::{
    connections::{Connections, accept, bind},
    reload::Reloader,
    worker::{Port, Shared, Worker},
};
use crate::{
    api,
    store::{Backend, Embedded, Redis},
    telemetry::Exporter,
};

/// One Redis is busy well before this many workers are, and each holds a connection to each node.
const MAX_DEFAULT_WORKERS: usize = 8;
const HEALTH_EVERY: Duration = Duration::from_millis(100);

/// Serves until SIGTERM or SIGINT.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let exporter = Exporter::install(settings.max_limited_series)?;
    let reloader = Reloader::load(&settings.policy)?;
    let backend = open_backend(&settings).await?;
    let grpc = bind(settings.grpc, "grpc")?;
    let http = bind(settings.http, "http")?;
    let admin = bind(settings.admin, "admin")?;

    let health = Health { grpc: HealthReporter::new(), http: watch::Sender::new(true) };
    health.set(backend.is_reachable()).await;
    let shared = Shared {
        in_force: Arc::clone(&reloader.in_force),
        backend: backend.clone(),
        metrics: Arc::clone(&exporter.calls),
        grpc_health: health.grpc.clone(),
        healthy: health.http.subscribe(),
    };
    let cores = std::thread::available_parallelism()?.get().min(MAX_DEFAULT_WORKERS);
    let workers = 0..settings.workers.map_or(cores, |workers| workers.get().into());
    let workers: Vec<Worker> = workers.map(|_| Worker::start(&shared)).collect::<Result<_, _>>()?;
    let reload_asked = Arc::new(AtomicBool::new(false));
    reloader.watch(Arc::clone(&reload_asked))?;

    tracing::info!(
        grpc = %grpc.local_addr()?, http = %http.local_addr()?, admin = %admin.local_addr()?,
        policy = %settings.policy.display(), workers = workers.len(), "serving",
    );
    // Metrics go on being served while the workers drain.
    let admin_routes = api::http::admin_routes(exporter, health.http.subscribe());
    let admin_connections = Connections::new();
    tokio::spawn(accept(admin, move |accepted| {
        admin_connections.serve(accepted, admin_routes.clone())
    }));
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reload_asked.store(true, Ordering::Relaxed);
        }
    });
    tokio::select! {
        _ = deal_out(grpc, Port::Grpc, &workers) => {}
        _ = deal_out(http, Port::Http, &workers) => {}
        _ = health.follow(&backend) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    tracing::info!("stopping: calls in flight have {:?} to finish", settings.drain_timeout);
    health.set(false).await;
    tokio::select! {
        _ = join_all(workers.into_iter().map(Worker::drain)) => tracing::info!("stopped"),
        () = tokio::time::sleep(settings.drain_timeout) => tracing::warn!("stopped with connections still open"),
        _ = interrupt.recv() => tracing::warn!("stopped without waiting"),
    }
    Ok(())
}

async fn open_backend(settings: &Settings) -> anyhow::Result<Backend> {
    // An empty URL is an error and not a wish for the embedded store: a variable that was left
    // blank by mistake must not leave each replica counting alone.
    if settings.redis.is_empty() {
        tracing::info!("using the embedded store; give --redis to share counters between replicas");
        return Ok(Backend::Embedded(Embedded::new()?));
    }
    Ok(Backend::Redis(Redis::connect(&settings.redis, settings.redis_timeout).await?))
}

async fn deal_out(listener: TcpListener, port: Port, workers: &[Worker]) -> Infallible {
    let mut turn = 0;
    accept(listener, |accepted| {
        workers[turn].take(port, accepted);
        turn = (turn + 1) % workers.len();
    })
    .await
}

/// Whether decisions can be made, as each protocol tells it.
struct Health {
    grpc: HealthReporter,
    http: watch::Sender<bool>,
}

impl Health {
    async fn set(&self, healthy: bool) {
        api::grpc::report_health(&self.grpc, healthy).await;
        self.http.send_replace(healthy);
    }

    async fn follow(&self, backend: &Backend) -> Infallible {
        let store_up = metrics::gauge!("weir_store_up");
        loop {
            let reachable = backend.is_reachable();
            store_up.set(u8::from(reachable));
            if reachable != *self.http.borrow() {
                self.set(reachable).await;
            }
            tokio::time::sleep(HEALTH_EVERY).await;
        }
    }
}
