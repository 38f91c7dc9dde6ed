//! Runs the service.
//!
//! The [`Settings`] of `weir serve` come in. From them this folder loads the policy, opens the
//! stores and the ports, and hands each connection to a worker. When a signal comes, it lets the
//! calls in flight finish and writes out what is left.

mod admin;
mod connections;
mod grpc_connection;
mod health;
mod leftovers;
mod listener;
mod read_ahead;
mod settings;
mod source;
mod stores;
mod worker;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::Router;
use futures_util::future::join_all;
use hyper_util::service::TowerToHyperService;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};

use self::{
    admin::AdminAccess,
    connections::OpenConnections,
    health::Health,
    listener::{ListenAddress, Listener},
    settings::Port,
    source::{PolicyHolder, audit::ReloadAuditor, files::Reloader},
    stores::Stores,
    worker::{Worker, WorkerContext},
};
pub use self::{
    leftovers::migrate,
    settings::{DEFAULT_ADMIN, DEFAULT_GRPC, Settings},
};
use crate::{
    api,
    api::{admin::Admin, gate::CallerTokens},
    compat::{Statistics, Statsd, Subscription},
    policy::Addresses,
    storage::Clock,
    telemetry::{Exporter, traces},
    webhooks::Webhooks,
};

/// One Redis is busy well before this many workers are, and each holds a connection to each node.
const MAX_DEFAULT_WORKERS: usize = 8;

/// Serves until SIGTERM or SIGINT.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    listener::raise_file_limit();
    let cores = std::thread::available_parallelism()?.get().min(MAX_DEFAULT_WORKERS);
    let worker_count = settings.workers.map_or(cores, |workers| workers.get().into());
    crate::per_worker::set_worker_count(worker_count);
    let exporter = Exporter::install(settings.max_limited_series)?;
    let tracer = settings.otlp.as_deref().map(traces::start).transpose()?;
    let callers = CallerTokens::new(&settings.caller_token, settings.caller_token_file.as_deref())?;
    let statistics =
        Arc::new(Statistics::new(Arc::clone(&exporter.calls), settings.max_limited_series));
    if let Some(lines) = settings.log_refusals {
        exporter.calls.activity.refusal_recorder.log_at_most(lines);
    }
    let (auditor, reloads) = ReloadAuditor::new();
    let holder =
        PolicyHolder::new(&settings, Arc::clone(&exporter.calls), Arc::clone(&statistics), auditor);
    let source = follow_policy(&settings, &holder)?;
    let stores = Stores::open(&settings, &holder.active.load_full()).await?;
    let leftovers = Arc::clone(&stores.leftovers);
    tokio::spawn(reloads.run(Arc::clone(&stores.directory)));
    let store_parts = stores.parts(&settings.data)?;
    let parts_for_upkeep = store_parts.another();
    let webhooks =
        Webhooks::open(&settings.webhooks, &stores.backend, Clock::default(), &store_parts.outbox)?;
    let bind = |address: &ListenAddress, flag: &str, port: Port| {
        Listener::bind(address, flag, settings.tls.acceptor(port)?)
    };
    let grpc = bind(&settings.grpc, "grpc", Port::Grpc)?;
    let http = bind(&settings.http, "http", Port::Http)?;
    let admin = bind(&settings.admin, "admin", Port::Admin)?;
    let metrics = settings
        .metrics
        .as_ref()
        .map(|address| bind(address, "metrics", Port::Metrics))
        .transpose()?;

    let AdminAccess { tokens, console, file: _token_file } =
        AdminAccess::new(&settings, &admin.address, admin.tls.is_some())?;

    let mut health = Health::new(&settings, &stores, Arc::clone(&holder.active)).await;
    let shared = WorkerContext {
        active: Arc::clone(&holder.active),
        backend: stores.backend.clone(),
        indexes: Arc::clone(&stores.directory.indexes),
        metrics: Arc::clone(&exporter.calls),
        statistics: Arc::clone(&statistics),
        crossings: webhooks.as_ref().map(|webhooks| Arc::clone(&webhooks.crossings)),
        usage: stores.usage.buffer(),
        grpc_health: health.grpc.clone(),
        healthy: health.http.subscribe(),
        trusted_proxies: Addresses::new(settings.trusted_proxies.clone()),
        callers,
        max_in_flight: settings.max_in_flight.get(),
        max_connection_age: settings.max_connection_age,
    };
    let workers = (0..worker_count).map(|number| Worker::start(number, &shared));
    let workers: Vec<Worker> = workers.collect::<Result<_, _>>()?;

    tracing::info!(
        grpc = %grpc.address, http = %http.address, admin = %admin.address,
        policy = source, workers = workers.len(), console, "serving",
    );
    let admin_api = api::admin::routes(Admin {
        limiter: shared.limiter(),
        active: Arc::clone(&holder.active),
        backend: stores.backend.clone(),
        directory: Arc::clone(&stores.directory),
        history: Arc::clone(&stores.history),
        usage: Arc::clone(&stores.usage),
        store_parts,
        tokens,
    });
    let (stop_writing, mut stopped) = watch::channel(());
    let writers = [
        Some(tokio::spawn(stores.keep_up(
            parts_for_upkeep,
            Arc::clone(&holder.active),
            Arc::clone(&exporter.calls),
            stopped.clone(),
        ))),
        webhooks.map(|webhooks| tokio::spawn(webhooks.run(stopped.clone()))),
        Statsd::new(&settings.statsd, &statistics)
            .map(|statsd| tokio::spawn(statsd.run(async move { stopped.changed().await }))),
    ];
    // Metrics go on being served while the workers drain.
    if let Some(metrics) = metrics {
        serve_on_this_thread(
            metrics,
            api::http::metrics_routes(exporter.clone(), Arc::clone(&statistics)),
        );
    }
    let open_routes =
        api::http::admin_routes(exporter, statistics, holder.active, health.http.subscribe());
    serve_on_this_thread(admin, open_routes.merge(admin_api));
    let until_stopped = async {
        tokio::select! {
            _ = health.follow() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        health.set(false).await;
        let _ = timeout(settings.drain_delay.unwrap_or_default(), interrupt.recv()).await;
    };
    tokio::select! {
        _ = hand_to_workers(grpc, Port::Grpc, &workers) => {}
        _ = hand_to_workers(http, Port::Http, &workers) => {}
        error = leftovers.failure(&shared.active) => return Err(error),
        () = until_stopped => {}
    }

    tracing::info!("stopping: calls in flight have {:?} to finish", settings.drain_timeout);
    tokio::select! {
        _ = join_all(workers.into_iter().map(Worker::drain)) => tracing::info!("stopped"),
        () = tokio::time::sleep(settings.drain_timeout) => tracing::warn!("stopped with connections still open"),
        _ = interrupt.recv() => tracing::warn!("stopped without waiting"),
    }
    drop(stop_writing);
    join_all(writers.into_iter().flatten()).await;
    if let Some(Err(error)) = tracer.map(|tracer| tracer.shutdown()) {
        tracing::warn!("the last spans were not sent: {error}");
    }
    Ok(())
}

/// Keeps the policy in step with its files or its xDS server, and returns the name of that source.
fn follow_policy(settings: &Settings, holder: &PolicyHolder) -> anyhow::Result<String> {
    let (mut hangup, asked) = (signal(SignalKind::hangup())?, Arc::new(AtomicBool::new(false)));
    let reload_asked = Arc::clone(&asked);
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            asked.store(true, Ordering::Relaxed);
        }
    });
    if let Some(address) = &settings.xds.xds {
        let holder = holder.clone();
        let offer = Arc::new(move |policy| holder.offer(policy));
        tokio::spawn(
            Subscription::new(address, &settings.xds, settings.format.clone(), offer)?.follow(),
        );
        tracing::warn!("waiting for a policy by xDS from {address}");
        return Ok(format!("xDS at {address}"));
    }
    Reloader::load(&settings.policy, holder.clone(), settings.start_without_policy)?
        .watch(reload_asked)?;
    Ok(settings.policy.display().to_string())
}

/// Serves a port on the main thread, so that its requests take no time from decisions.
fn serve_on_this_thread(listener: Listener, routes: Router) {
    let (connections, routes) = (OpenConnections::new(), TowerToHyperService::new(routes));
    tokio::spawn(listener.accept(move |accepted| connections.serve_http(accepted, routes.clone())));
}

/// Hands each of a port's connections to the next worker in turn.
async fn hand_to_workers(listener: Listener, port: Port, workers: &[Worker]) -> Infallible {
    let mut next = 0;
    let hand_over = |accepted| {
        workers[next].hand_over(port, accepted);
        next = (next + 1) % workers.len();
    };
    listener.accept(hand_over).await
}
