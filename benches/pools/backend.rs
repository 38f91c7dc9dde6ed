//! A backend with a number of workers, before which requests queue.

use std::{sync::Arc, time::Duration};

use axum::{Router, http::StatusCode, serve::ListenerExt};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

/// A request takes 100 ms on average, so these serve 400 a second.
pub const WORKERS: u32 = 40;
const SERVICE_MILLIS: std::ops::Range<u64> = 70..129;
/// A request that has queued for this long gets a 503.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Backend {
    pub port: u16,
    workers: Arc<Semaphore>,
}

impl Backend {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (port, workers) = (listener.local_addr()?.port(), Semaphore::new(WORKERS as usize));
        let backend = Self { port, workers: Arc::new(workers) };
        let workers = Arc::clone(&backend.workers);
        let serve = move || async move {
            let Ok(_worker) = timeout(PATIENCE, workers.acquire()).await else {
                return StatusCode::SERVICE_UNAVAILABLE;
            };
            sleep(Duration::from_millis(fastrand::u64(SERVICE_MILLIS))).await;
            StatusCode::OK
        };
        let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(serve)).await });
        Ok(backend)
    }

    pub async fn lose_half_for(&self, time: Duration) {
        let _idle_workers = self.workers.acquire_many(WORKERS / 2).await;
        sleep(time).await;
    }
}
