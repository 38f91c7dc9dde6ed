//! Accepts connections, serves them, and lets them finish at shutdown.

use std::{convert::Infallible, error::Error, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use hyper::{
    Request, Response,
    body::{Body, Incoming},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};

/// For each port. Past it, a new connection is closed at once.
const MAX_CONNECTIONS: usize = 10_000;
/// For each HTTP/2 connection. Past it, the caller waits or opens another. It is above the
/// number of paced calls that a worker holds, so that those never block the others.
const MAX_STREAMS: u32 = 16_384;
const ACCEPT_BACKLOG: u32 = 4096;
/// After a failure to accept, as when no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const PING_EVERY: Duration = Duration::from_secs(60);
/// Longer than proxies keep an idle HTTP/1 connection, so that they are the ones to close it.
const HTTP1_IDLE: Duration = Duration::from_secs(120);

/// A connection that is not yet tied to a runtime, so that any worker can take it.
pub struct Accepted {
    socket: std::net::TcpStream,
    _place: OwnedSemaphorePermit,
}

pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    listen().with_context(|| {
        format!("cannot listen on {address}; choose another address with --{flag}")
    })
}

pub async fn accept(listener: TcpListener, mut hand_over: impl FnMut(Accepted)) -> Infallible {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let socket = listener.accept().await.and_then(|(socket, _)| socket.into_std());
        match (socket, Arc::clone(&places).try_acquire_owned()) {
            (Ok(socket), Ok(place)) => hand_over(Accepted { socket, _place: place }),
            (Ok(_), Err(_)) => tracing::warn!(
                "closed a connection, because {MAX_CONNECTIONS} are open on its port"
            ),
            (Err(error), _) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// The connections of one runtime.
pub struct Connections {
    protocols: auto::Builder<TokioExecutor>,
    open: GracefulShutdown,
}

impl Connections {
    pub fn new() -> Self {
        let mut protocols = auto::Builder::new(TokioExecutor::new());
        protocols.http1().timer(TokioTimer::new()).header_read_timeout(HTTP1_IDLE);
        protocols
            .http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval(PING_EVERY)
            .max_concurrent_streams(MAX_STREAMS)
            // At h2's default of 20, a short stall and Envoy's timeouts would end the connection.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        Self { protocols, open: GracefulShutdown::new() }
    }

    pub fn serve<S, B>(&self, accepted: Accepted, service: S)
    where
        S: tower::Service<Request<Incoming>, Response = Response<B>, Error = Infallible>
            + Clone
            + Send
            + 'static,
        S::Future: Send,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let Accepted { socket, _place: place } = accepted;
        let Ok(socket) = socket.set_nodelay(true).and_then(|()| TcpStream::from_std(socket)) else {
            return;
        };
        let connection = self
            .protocols
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(service));
        let connection = self.open.watch(connection.into_owned());
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!("a connection ended: {error}");
            }
            drop(place);
        });
    }

    /// Tells each peer to send no more, and waits for the calls in flight.
    pub async fn drain(self) {
        self.open.shutdown().await;
    }
}
