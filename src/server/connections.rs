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
    read_ahead::{ReadAhead, ReadBudget},
};
use crate::api::gate::Arrivals;

/// An HTTP/2 connection may have this many calls at once. Past that, the caller waits or opens
/// another. It is above the number of paced calls that a worker holds, so that those never block
/// the others.
const MAX_STREAMS: u32 = 16_384;
/// Forward auth gets all of the end client's headers, and the gateway's on top.
const MAX_HEADERS: usize = 256;
const PING_EVERY: Duration = Duration::from_secs(60);
/// An idle HTTP/1 connection is kept longer than proxies keep it, so that they are the ones to
/// close it.
const HTTP1_IDLE: Duration = Duration::from_secs(120);

type AnyError = Box<dyn Error + Send + Sync>;

/// The connections of one runtime.
pub struct OpenConnections {
    protocols: Arc<auto::Builder<TokioExecutor>>,
    /// Each open connection holds a receiver.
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
            // At h2's default of 20, a short stall and Envoy's timeouts would end the connection.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize);
        Self { protocols: protocols.into(), stop: watch::Sender::new(()) }
    }

    /// Serves a connection in a task of its own, and tells `arrivals` when each request came. After
    /// `max_age` the peer is told to use another connection, which may reach a new replica.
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
        // The age varies by a tenth, so that connections that began together do not end together.
        let age = max_age.map_or(Duration::MAX, |age| age.mul_f64(0.9 + fastrand::f64() / 5.0));
        tokio::spawn(async move {
            let served: Result<(), AnyError> = async {
                let (stream, _permit) = tokio::select! {
                    biased;
                    opened = accepted.open() => opened?,
                    // A peer that is slow to shake hands has no call in flight.
                    _ = stop.changed() => return Ok(()),
                };
                let budget = ReadBudget::default();
                let stream = TokioIo::new(ReadAhead::new(stream, budget.clone(), arrivals));
                let mut connection = pin!(protocols.serve_connection(stream, service));
                tokio::select! {
                    biased;
                    ended = poll_fn(|context| poll_with_budget(connection.as_mut(), &budget, context)) => return ended,
                    _ = tokio::time::timeout(age, stop.changed()) => {}
                }
                connection.as_mut().graceful_shutdown();
                poll_fn(|context| poll_with_budget(connection.as_mut(), &budget, context)).await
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

/// Polls a connection, which gets a new budget each time that its task runs.
fn poll_with_budget<Connection: Future>(
    connection: Pin<&mut Connection>,
    budget: &ReadBudget,
    context: &mut Context<'_>,
) -> Poll<Connection::Output> {
    budget.refill();
    connection.poll(context)
}
