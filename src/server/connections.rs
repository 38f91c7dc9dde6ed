//! Serves connections, and closes them gracefully at shutdown. A gRPC connection is also closed
//! when it is old.

use std::{
    convert::Infallible,
    error::Error,
    future::{poll_fn, ready},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use hyper::{
    Request, Response,
    body::{Body, Incoming},
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::watch,
    time::timeout,
};

use super::{
    grpc_connection::{self, MAX_STREAMS, PEER_TIMEOUT, PING_EVERY},
    listener::{Accepted, Stream},
    read_ahead::{ReadAhead, ReadState},
};
use crate::api::grpc::{self, GrpcServices};

/// Every HTTP/2 connection begins with these bytes, and no HTTP/1 request does.
const HTTP2_START: &[u8] = b"PRI";
/// Forward auth gets all of the end client's headers, and the gateway's on top.
const MAX_HEADERS: usize = 256;
/// An idle HTTP/1 connection is kept longer than proxies keep it, so that they are the ones to
/// close it.
const HTTP1_IDLE: Duration = Duration::from_secs(120);

type AnyError = Box<dyn Error + Send + Sync>;
/// This ends when a connection is to take no further calls.
type Closing = BoxFuture<'static, ()>;

/// The connections of one runtime.
pub struct OpenConnections {
    protocols: Arc<auto::Builder<TokioExecutor>>,
    /// A send on this tells all connections to close. Each holds a receiver until it has closed.
    stop: watch::Sender<()>,
}

impl OpenConnections {
    pub fn new() -> Self {
        let mut protocols = auto::Builder::new(TokioExecutor::new());
        protocols
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HTTP1_IDLE)
            .max_headers(MAX_HEADERS);
        protocols
            .http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval(PING_EVERY)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        Self { protocols: protocols.into(), stop: watch::Sender::new(()) }
    }

    /// Serves HTTP/1 or HTTP/2 on a connection, in a task of its own.
    pub fn serve_http<S, B>(&self, accepted: Accepted, service: S)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Send + 'static,
        S::Future: Send,
        B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
    {
        let protocols = Arc::clone(&self.protocols);
        self.spawn(accepted, Duration::MAX, move |stream, closing| {
            serve_http(protocols, stream, service, closing)
        });
    }

    /// Serves gRPC on a connection, in a task of its own. After `max_age` the peer is told to use
    /// another connection, which may reach a new replica. An HTTP/1 peer gets only an error.
    pub fn serve_grpc(&self, accepted: Accepted, services: Arc<GrpcServices>, max_age: Duration) {
        let protocols = Arc::clone(&self.protocols);
        // The age varies by a tenth, so that connections that began together do not end together.
        let age = max_age.mul_f64(0.9 + fastrand::f64() / 5.0);
        self.spawn(accepted, age, move |stream, mut closing| async move {
            let mut stream = BufReader::with_capacity(HTTP2_START.len(), stream);
            let is_http2 = tokio::select! {
                biased;
                start = timeout(PEER_TIMEOUT, stream.fill_buf()) => HTTP2_START.starts_with(start??),
                () = &mut closing => return Ok(()),
            };
            if is_http2 {
                return Ok(grpc_connection::serve(stream, &services, closing).await?);
            }
            let refuse = service_fn(|_| ready(Ok(grpc::not_grpc())));
            serve_http(protocols, stream, refuse, closing).await
        });
    }

    /// Opens a connection and has `serve` serve it. The future that `serve` is given ends when the
    /// connection has reached this `age`, or at shutdown.
    fn spawn<Serving: Future<Output = Result<(), AnyError>> + Send>(
        &self,
        accepted: Accepted,
        age: Duration,
        serve: impl FnOnce(Box<dyn Stream>, Closing) -> Serving + Send + 'static,
    ) {
        let mut stop = self.stop.subscribe();
        tokio::spawn(async move {
            let served = async {
                let (stream, _permit) = tokio::select! {
                    biased;
                    opened = accepted.open() => opened?,
                    // A peer that is slow to shake hands has no call in flight.
                    _ = stop.changed() => return Ok(()),
                };
                let mut stop = stop.clone();
                serve(stream, Box::pin(async move { _ = timeout(age, stop.changed()).await })).await
            };
            if let Err(error) = served.await {
                tracing::debug!("a connection ended: {error}");
            }
        });
    }

    /// Tells each peer to send no more, and waits for the calls in flight.
    pub async fn drain(self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }
}

/// Serves HTTP until the connection ends. When `closing` ends, the requests in flight are finished.
async fn serve_http<S, B>(
    protocols: Arc<auto::Builder<TokioExecutor>>,
    stream: impl Stream + 'static,
    service: S,
    closing: Closing,
) -> Result<(), AnyError>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Send + 'static,
    S::Future: Send,
    B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
{
    let reads = ReadState::new();
    let stream = TokioIo::new(ReadAhead::new(stream, reads.clone()));
    let (mut connection, mut closing) =
        (pin!(protocols.serve_connection(stream, service)), Some(closing));
    poll_fn(|context| {
        if closing.take_if(|closing| closing.as_mut().poll(context).is_ready()).is_some() {
            connection.as_mut().graceful_shutdown();
        }
        reads.begin_turn();
        connection.as_mut().poll(context)
    })
    .await
}
