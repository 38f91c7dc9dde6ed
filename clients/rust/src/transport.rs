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
use h2::client::{Builder, SendRequest};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tonic::{body::Body, codegen::BoxFuture, transport::Channel};
use tower::{BoxError, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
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
    let mut sender = open_sender(&shared, &head.uri).await?;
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
async fn open_sender(shared: &SharedSender, uri: &Uri) -> Result<SendRequest<Bytes>, BoxError> {
    let mut latest = shared.lock().await;
    if let Some(sender) = latest.clone()
        && let Ok(sender) = sender.ready().await
    {
        return Ok(sender);
    }
    // In a box, the large state of connecting is no part of every call.
    let sender = Box::pin(timeout(CONNECT_TIMEOUT, connect(uri))).await??;
    Ok(latest.insert(sender).clone())
}

async fn connect(uri: &Uri) -> Result<SendRequest<Bytes>, BoxError> {
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) = Builder::new()
        .initial_connection_window_size(WINDOW_BYTES)
        // After a stall, the late answers to calls that have timed out must not pass for an attack.
        .data_frame_budget(u32::MAX as usize)
        .max_local_error_reset_streams(None)
        .handshake(socket)
        .await?;
    tokio::spawn(connection);
    Ok(sender)
}
