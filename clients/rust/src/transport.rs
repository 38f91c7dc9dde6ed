//! Carries the stub's requests to Weir.
//!
//! A tonic channel hands each request through several tasks, which costs more than Weir takes to
//! decide it. So a client that is given an address sends straight on an HTTP/2 connection.

use std::{
    future::ready,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use h2::{
    Ping, PingPong,
    client::{Builder, SendRequest},
};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use tokio::{
    net::TcpStream,
    sync::Mutex,
    time::{sleep, timeout},
};
use tonic::{body::Body, codegen::BoxFuture, transport::Channel};
use tower::{BoxError, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection gets a ping this often, and is closed if the answer takes as long.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Weir may send this much that the client has not read, on all streams together.
const WINDOW_BYTES: u32 = 4 << 20;

/// The latest connection, which all clones of a client share.
type SharedSender = Arc<Mutex<Option<SendRequest<Bytes>>>>;

#[derive(Clone)]
pub enum Transport {
    Direct(SharedSender),
    Channel(Channel),
}

impl Transport {
    pub fn direct() -> Self {
        Self::Direct(SharedSender::default())
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<Response<Body>, BoxError>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        match self {
            Self::Direct(_) => Poll::Ready(Ok(())),
            Self::Channel(channel) => channel.poll_ready(context).map_err(Into::into),
        }
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self {
            Self::Direct(sender) => Box::pin(exchange(Arc::clone(sender), request)),
            Self::Channel(channel) => {
                let response = channel.call(request);
                Box::pin(async { Ok(response.await?) })
            }
        }
    }
}

/// Sends a request and reads all of its response, each of which is one message.
async fn exchange(
    shared: SharedSender,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let (head, message) = request.into_parts();
    let message = message.collect().await?.to_bytes();
    let mut sender = open_sender(shared, &head.uri).await?;
    let (response, mut stream) = sender.send_request(Request::from_parts(head, ()), false)?;
    stream.send_data(message, true)?;

    let (head, mut stream) = response.await?.into_parts();
    let mut message = Vec::new();
    while let Some(data) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        message.extend_from_slice(&data);
    }
    let trailers = ready(stream.trailers().await?.map(Ok));
    Ok(Response::from_parts(head, Body::new(Full::<Bytes>::from(message).with_trailers(trailers))))
}

/// Gives a handle on the connection. It connects afresh if that has failed, or Weir is closing it.
async fn open_sender(shared: SharedSender, uri: &Uri) -> Result<SendRequest<Bytes>, BoxError> {
    let mut latest = shared.lock_owned().await;
    if let Some(sender) = latest.clone()
        && let Ok(sender) = sender.ready().await
    {
        return Ok(sender);
    }
    let address = uri.authority().ok_or("the request names no address")?.to_string();
    // This outlives the call, whose timeout may be shorter than the time that connecting takes.
    let connecting = tokio::spawn(async move {
        let sender = timeout(CONNECT_TIMEOUT, connect(address)).await??;
        Ok(latest.insert(sender).clone())
    });
    connecting.await?
}

async fn connect(address: String) -> Result<SendRequest<Bytes>, BoxError> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, mut connection) = Builder::new()
        .initial_connection_window_size(WINDOW_BYTES)
        // After a stall, the late answers to calls that have timed out must not pass for an attack.
        .data_frame_budget(u32::MAX as usize)
        .max_local_error_reset_streams(None)
        .handshake(socket)
        .await?;
    let pings = connection.ping_pong().expect("a new connection still has its pings");
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = connection => {}
            () = until_silent(pings) => {}
        }
    });
    Ok(sender)
}

/// Returns when a ping gets no answer. If Weir's host has gone, TCP takes many minutes to notice.
async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        let Ok(Ok(_)) = timeout(PING_INTERVAL, pings.ping(Ping::opaque())).await else { return };
    }
}
