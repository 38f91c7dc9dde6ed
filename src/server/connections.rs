//! Serves connections, and lets them finish when they are old and at shutdown.

use std::{
    convert::Infallible,
    error::Error,
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hyper::{
    Request, Response,
    body::{Body, Incoming},
    service::Service,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::sync::watch;

use super::{
    listener::Accepted,
    read_ahead::{ReadAhead, Turn},
};
use crate::api::gate::Arrivals;

/// For each HTTP/2 connection. Past it, the caller waits or opens another. It is above the
/// number of paced calls that a worker holds, so that those never block the others.
const MAX_STREAMS: u32 = 16_384;
/// Forward auth gets all of the end client's headers, and the gateway's on top.
const MAX_HEADERS: usize = 256;
const PING_EVERY: Duration = Duration::from_secs(60);
/// Longer than proxies keep an idle HTTP/1 connection, so that they are the ones to close it.
const HTTP1_IDLE: Duration = Duration::from_secs(120);

type AnyError = Box<dyn Error + Send + Sync>;

/// The connections of one runtime.
pub struct Connections {
    protocols: Arc<auto::Builder<TokioExecutor>>,
    /// Each open connection holds a receiver.
    stop: watch::Sender<()>,
}

impl Connections {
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
            // At h2's default of 20, a short stall and Envoy's timeouts would end the connection.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        Self { protocols: protocols.into(), stop: watch::Sender::new(()) }
    }

    /// Tells `arrivals` when each request came. After `max_age` the peer is told to use another
    /// connection, which may reach a new replica.
    pub fn serve<S, B>(
        &self,
        accepted: Accepted,
        service: S,
        arrivals: Arrivals,
        max_age: Option<Duration>,
    ) where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Send + 'static,
        S::Future: Send,
        B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
    {
        let (protocols, mut stop) = (Arc::clone(&self.protocols), self.stop.subscribe());
        // Give or take a tenth, so that connections that began together do not end together.
        let age = max_age.map_or(Duration::MAX, |age| age.mul_f64(0.9 + fastrand::f64() / 5.0));
        tokio::spawn(async move {
            let served: Result<(), AnyError> = async {
                let (stream, _place) = tokio::select! {
                    biased;
                    opened = accepted.open() => opened?,
                    // A peer that is slow to shake hands has no call in flight.
                    _ = stop.changed() => return Ok(()),
                };
                let turn = Turn::default();
                let stream = TokioIo::new(ReadAhead::new(stream, turn.clone(), arrivals));
                let mut connection = pin!(protocols.serve_connection(stream, service));
                tokio::select! {
                    biased;
                    ended = poll_fn(|it| poll_turn(connection.as_mut(), &turn, it)) => return ended,
                    _ = tokio::time::timeout(age, stop.changed()) => {}
                }
                connection.as_mut().graceful_shutdown();
                poll_fn(|it| poll_turn(connection.as_mut(), &turn, it)).await
            }
            .await;
            if let Err(error) = served {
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

/// Polls a connection, which gets a new turn each time that its task runs.
fn poll_turn<Connection: Future>(
    connection: Pin<&mut Connection>,
    turn: &Turn,
    context: &mut Context<'_>,
) -> Poll<Connection::Output> {
    turn.begin();
    connection.poll(context)
}
