//! Stands in for OpenAI and Anthropic, over HTTP/1 or HTTP/2.

use std::{
    collections::HashMap,
    future::pending,
    io::{self, Write},
    sync::Arc,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{Stream, StreamExt, stream};
use http::{Request, Response, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, sync::oneshot};

use super::{Ending, LlmCall, formats};

/// This request header tells the provider which of the expected calls it has.
pub const CALL_ID: &str = "x-call-id";

/// A request as it reached the provider.
pub struct Arrival {
    pub head: Parts,
    pub body: Value,
    /// What the client would get from the provider with no gateway between them.
    pub answer: Bytes,
    /// A provider that is to break the connection does so when this is dropped.
    pub connection: Option<oneshot::Sender<()>>,
}

/// It answers each call that it expects once, and hangs up on any other request.
#[derive(Default)]
pub struct MockProvider {
    expected: Mutex<HashMap<String, (LlmCall, oneshot::Sender<Arrival>)>>,
}

impl MockProvider {
    /// Returns its port.
    pub async fn start(self: &Arc<Self>) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, provider) = (listener.local_addr().unwrap().port(), Arc::clone(self));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let provider = Arc::clone(&provider);
                let service = service_fn(move |request| Arc::clone(&provider).answer(request));
                let server = auto::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(TokioIo::new(socket), service).into_owned());
            }
        });
        port
    }

    /// Returns the call's ID, and a channel that tells of its arrival.
    pub fn expect(&self, call: &LlmCall) -> (String, oneshot::Receiver<Arrival>) {
        let (id, (sender, receiver)) = (uuid::Uuid::new_v4().to_string(), oneshot::channel());
        self.expected.lock().insert(id.clone(), (call.clone(), sender));
        (id, receiver)
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> io::Result<Response<StreamBody<impl Stream<Item = io::Result<Frame<Bytes>>>>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let body: Value = serde_json::from_slice(&body).unwrap();
        let id = head.headers.get(CALL_ID).map_or("", |id| id.to_str().unwrap());
        let (call, arrived) = self.expected.lock().remove(id).ok_or(io::ErrorKind::NotFound)?;

        let accepts_gzip = head.headers.get("accept-encoding").is_none_or(|it| it != "identity");
        let is_compressed = accepts_gzip || call.ending == Ending::Compressed;
        let encode = |text: String| if is_compressed { gzip(&text) } else { Bytes::from(text) };
        let sent = encode(formats::answer(&call, body["stream_options"]["include_usage"] == true));
        let is_as_asked = call.asks_for_usage || is_compressed;
        let answer = if is_as_asked { sent.clone() } else { formats::answer(&call, false).into() };
        let (connection, dropped) = oneshot::channel();
        drop(arrived.send(Arrival { head, body, answer, connection: Some(connection) }));
        if call.ending == Ending::ClientLeaves && !call.is_streamed {
            pending::<()>().await;
        }

        let status = if let Ending::Status(status) = call.ending { status } else { 200 };
        let is_stream = call.is_streamed && status == 200;
        let kind = if is_stream { "text/event-stream; charset=utf-8" } else { "application/json" };
        let mut response = Response::builder().status(status).header("content-type", kind);
        if is_compressed {
            response = response.header("content-encoding", "gzip");
        }
        let pieces = (0..sent.len())
            .step_by(call.piece_size)
            .map(move |at| Ok(Frame::data(sent.slice(at..sent.len().min(at + call.piece_size)))));
        let end = stream::once(async move {
            match call.ending {
                Ending::ClientLeaves | Ending::ClientLeavesAtEnd => pending().await,
                Ending::Breaks | Ending::BreaksAtEnd => {
                    Some(Err(io::Error::other(dropped.await.unwrap_err())))
                }
                _ => None,
            }
        });
        let frames = stream::iter(pieces).chain(end.filter_map(std::future::ready));
        Ok(response.body(StreamBody::new(frames)).unwrap())
    }
}

fn gzip(text: &str) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap().into()
}
