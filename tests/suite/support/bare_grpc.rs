//! Calls `ShouldRateLimit` over bare HTTP/2, to send what a gRPC library would not.

use bytes::Bytes;
use h2::{
    SendStream,
    client::{Builder, ResponseFuture, SendRequest},
};
use prost::Message;
use tokio::net::TcpStream;
use tonic::{Code, Status};
use weir::proto::envoy::{RateLimitResponse, SERVICE_NAME};

use super::{
    calls::{Answer, request},
    weir::Weir,
};

#[derive(Clone)]
pub struct Caller {
    sender: SendRequest<Bytes>,
    pub url: String,
}

impl Caller {
    pub async fn to(weir: &Weir) -> Self {
        Self::with_settings(weir, &Builder::new()).await
    }

    pub async fn with_settings(weir: &Weir, settings: &Builder) -> Self {
        let socket = TcpStream::connect(&weir.grpc).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) = settings.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self { sender, url: format!("http://{}/{SERVICE_NAME}/ShouldRateLimit", weir.grpc) }
    }

    /// Sends a request's headers, and leaves its body to the test.
    pub async fn begin(&self, headers: &[(&str, &str)]) -> (ResponseFuture, SendStream<Bytes>) {
        let head = hyper::Request::post(&self.url).header("content-type", "application/grpc");
        let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
        let mut sender = self.sender.clone().ready().await.unwrap();
        sender.send_request(head.body(()).unwrap(), false).unwrap()
    }

    pub async fn send(&self, headers: &[(&str, &str)], body: Bytes) -> Result<Answer, Status> {
        let (answer, mut stream) = self.begin(headers).await;
        // Weir may have answered the headers already.
        let _ = stream.send_data(body, true);
        read_answer(answer).await
    }

    /// Says whether the call is allowed, or None if it is shed. Unlike a gRPC library, this still
    /// waits for the answer once the timeout is over.
    pub async fn call(&self, text: &str, timeout: &str) -> Option<bool> {
        let answer = self.send(&[("grpc-timeout", timeout)], framed(text)).await;
        let answer = answer.inspect_err(|status| assert_eq!(status.code(), Code::Unavailable));
        answer.ok().map(|answer| answer.allowed())
    }
}

/// Encodes a request, with gRPC's prefix before it.
pub fn framed(text: &str) -> Bytes {
    let message = request(text).encode_to_vec();
    [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat().into()
}

pub async fn read_answer(answer: ResponseFuture) -> Result<Answer, Status> {
    let (head, mut body) = answer.await.unwrap().into_parts();
    if let Some(status) = Status::from_header_map(&head.headers) {
        return Err(status);
    }
    let mut frame = Vec::new();
    while let Some(data) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(data.len()).unwrap();
        frame.extend(data);
    }
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    Ok(Answer(RateLimitResponse::decode(&frame[5..]).unwrap()))
}
