//! The running service: build, serve, drain.

mod connections;
mod health;
mod listener;
mod settings;
mod source;
mod worker;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::Router;
use futures_util::future::{OptionFuture, join_all};
use hyper_util::service::TowerToHyperService;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

pub use self::settings::{DEFAULT_GRPC, Settings};
use self::{
    connections::Connections,
    health::Health,
    listener::{Address, Listener},
    settings::Port,
    source::{Keeper, files::Reloader, xds::Subscription},
    worker::{Shared, Worker},
};
use crate::{
    api,
    policy::Addresses,
    store::{Backend, Embedded, Redis, RedisSettings},
    telemetry::{Exporter, ratelimit::statsd::Statsd},
};

/// One Redis is busy well before this many workers are, and each holds a connection to each node.
const MAX_DEFAULT_WORKERS: usize = 8;

/// Serves until SIGTERM or SIGINT.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let exporter = Exporter::install(settings.max_limited_series)?;
    let keeper = Keeper::new(settings.format.clone(), Arc::clone(&exporter.calls));
    let source = follow_policy(&settings, &keeper)?;
    let backend = open_backend(&settings.redis).await?;
    let bind = |address: &Address, flag: &str, port: Port| {
        Listener::bind(address, flag, settings.tls.acceptor(port)?)
    };
    let grpc = bind(&settings.grpc, "grpc", Port::Grpc)?;
    let http = bind(&settings.http, "http", Port::Http)?;
    let admin = bind(&settings.admin, "admin", Port::Admin)?;
    let metrics =
        settings.metrics.as_ref().map(|it| bind(it, "metrics", Port::Metrics)).transpose()?;

    let mut health = Health::new(&settings, backend.clone(), Arc::clone(&keeper.in_force)).await;
    let shared = Shared {
        in_force: Arc::clone(&keeper.in_force),
        backend,
        metrics: Arc::clone(&exporter.calls),
        grpc_health: health.grpc.clone(),
        healthy: health.http.subscribe(),
        trusted_proxies: Addresses::new(settings.trusted_proxies.clone()),
        max_connection_age: settings.max_connection_age,
    };
    let cores = std::thread::available_parallelism()?.get().min(MAX_DEFAULT_WORKERS);
    let workers = 0..settings.workers.map_or(cores, |workers| workers.get().into());
    let workers: Vec<Worker> = workers.map(|_| Worker::start(&shared)).collect::<Result<_, _>>()?;

    tracing::info!(
        grpc = %grpc.address, http = %http.address, admin = %admin.address,
        policy = source, workers = workers.len(), "serving",
    );
    let (stop_statsd, statsd_stopped) = oneshot::channel::<()>();
    let statsd = Statsd::new(&settings.statsd, &exporter.calls);
    let statsd = statsd.map(|statsd| tokio::spawn(statsd.run(statsd_stopped)));
    // Metrics go on being served while the workers drain.
    if let Some(metrics) = metrics {
        serve_aside(metrics, api::http::metrics_routes(exporter.clone()));
    }
    serve_aside(admin, api::http::admin_routes(exporter, keeper.in_force, health.http.subscribe()));
    tokio::select! {
        _ = deal_out(grpc, Port::Grpc, &workers) => {}
        _ = deal_out(http, Port::Http, &workers) => {}
        _ = health.follow() => {}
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
    drop(stop_statsd);
    OptionFuture::from(statsd).await;
    Ok(())
}

/// Returns the source's name.
fn follow_policy(settings: &Settings, keeper: &Keeper) -> anyhow::Result<String> {
    let (mut hangup, asked) = (signal(SignalKind::hangup())?, Arc::new(AtomicBool::new(false)));
    let reload_asked = Arc::clone(&asked);
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            asked.store(true, Ordering::Relaxed);
        }
    });
    if let Some(address) = &settings.xds.xds {
        tokio::spawn(Subscription::new(address, &settings.xds, keeper.clone())?.follow());
        return Ok(format!("xDS at {address}"));
    }
    Reloader::load(&settings.policy, keeper.clone(), settings.start_without_policy)?
        .watch(reload_asked)?;
    Ok(settings.policy.display().to_string())
}

async fn open_backend(settings: &RedisSettings) -> anyhow::Result<Backend> {
    // An empty URL is an error and not a wish for the embedded store: a variable that was left
    // blank by mistake must not leave each replica counting alone.
    if settings.redis.is_empty() {
        tracing::info!("using the embedded store; give --redis to share counters between replicas");
        return Ok(Backend::Embedded(Embedded::new()?));
    }
    Ok(Backend::Redis(Redis::connect(settings).await?))
}

/// On this thread, and so not at the cost of decisions.
fn serve_aside(listener: Listener, routes: Router) {
    let (connections, routes) = (Connections::new(), TowerToHyperService::new(routes));
    tokio::spawn(
        listener.accept(move |accepted| connections.serve(accepted, routes.clone(), None)),
    );
}

async fn deal_out(listener: Listener, port: Port, workers: &[Worker]) -> Infallible {
    let mut turn = 0;
    let hand_over = |accepted| {
        workers[turn].take(port, accepted);
        turn = (turn + 1) % workers.len();
    };
    listener.accept(hand_over).await
}
