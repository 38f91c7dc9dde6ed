//! Reads the one message of a gRPC request, and writes the one message or the error of its answer.
//!
//! A message goes after a prefix, which has one byte that says whether it is compressed and four
//! that give its length. A failure to send is ignored, since it means that the caller has left.

use std::{future::poll_fn, task::Poll};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, HeaderName, HeaderValue, Response, header::CONTENT_TYPE};
use prost::Message;
use tokio::time::timeout;
use tonic::{Status, metadata::MetadataValue};

use crate::api::{
    MAX_REQUEST_BYTES,
    body::{BODY_TIMEOUT, BodyMemory},
};

const PREFIX_BYTES: usize = 5;
static ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// Fails if the request is compressed, with an error that asks the caller not to compress it.
pub fn check_encoding(headers: &HeaderMap) -> Result<(), Status> {
    let Some(encoding) = headers.get(&ENCODING).filter(|&encoding| encoding != "identity") else {
        return Ok(());
    };
    let mut status = Status::unimplemented(format!("{encoding:?} compression is not supported"));
    status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity"));
    Err(status)
}

/// Reads a request's body, which must be exactly one message. `memory` counts its bytes
/// against the bound on the memory of all bodies.
pub async fn read_message<In: Message + Default>(
    mut stream: RecvStream,
    memory: &BodyMemory,
) -> Result<In, Status> {
    let mut body = BytesMut::new();
    let mut read_all = poll_fn(|context| {
        loop {
            let Poll::Ready(data) = stream.poll_data(context) else {
                memory.grow_to(body.len(), true)?;
                return Poll::Pending;
            };
            let Some(data) = data.transpose().map_err(broken_stream)? else {
                return Poll::Ready(Ok::<_, Status>(()));
            };
            // This fails only if the stream has been reset, and a report is read even then.
            let _ = stream.flow_control().release_capacity(data.len());
            // Without this copy, a paced call would keep the connection's whole buffer alive.
            body.extend_from_slice(&data);
            check_prefix(&body)?;
            memory.grow_to(body.len(), false)?;
            if stream.is_end_stream() {
                return Poll::Ready(Ok(()));
            }
        }
    });
    let too_slow = |_| Status::unavailable("the request took too long to arrive");
    // The body has nearly always come with the headers, and then needs no timer.
    match (&mut read_all).now_or_never() {
        Some(read) => read?,
        None => timeout(BODY_TIMEOUT, read_all).await.map_err(too_slow)??,
    }

    if declared_length(&body).is_none_or(|length| body.len() < PREFIX_BYTES + length) {
        return Err(Status::internal("the request has no whole message"));
    }
    body.advance(PREFIX_BYTES);
    In::decode(body.freeze()).map_err(|error| Status::internal(error.to_string()))
}

/// Gives the length that the prefix states, once the prefix has arrived.
fn declared_length(body: &[u8]) -> Option<usize> {
    body.get(1..PREFIX_BYTES).map(|mut length| length.get_u32() as usize)
}

/// Fails as soon as the start of a body shows that it cannot be taken.
fn check_prefix(body: &[u8]) -> Result<(), Status> {
    match declared_length(body) {
        Some(_) if body[0] != 0 => {
            Err(Status::internal("the message is marked as compressed, but has no grpc-encoding"))
        }
        Some(length) if length > MAX_REQUEST_BYTES => Err(Status::out_of_range(format!(
            "the message has {length} bytes, and may have at most {MAX_REQUEST_BYTES}"
        ))),
        Some(length) if body.len() > PREFIX_BYTES + length => {
            Err(Status::internal("the request has more than one message"))
        }
        _ => Ok(()),
    }
}

fn broken_stream(error: h2::Error) -> Status {
    Status::cancelled(error.to_string())
}

/// Waits until the caller resets the stream or the connection ends.
pub async fn cancellation(respond: &mut SendResponse<Bytes>) -> Status {
    let _ = poll_fn(|context| respond.poll_reset(context)).await;
    Status::cancelled("the caller has left")
}

/// Sends the answer's headers, its message, and the trailers that say that all went well.
pub fn send_message(
    respond: &mut SendResponse<Bytes>,
    message: &impl Message,
    metadata: Option<HeaderMap>,
) {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(PREFIX_BYTES + length);
    body.put_u8(0);
    body.put_u32(length as u32);
    message.encode_raw(&mut body);

    let mut head = Response::new(());
    *head.headers_mut() = metadata.unwrap_or_else(|| HeaderMap::with_capacity(1));
    head.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });
    let _ = respond.send_response(head, false).and_then(|mut stream| {
        stream.send_data(body.into(), false)?;
        stream.send_trailers(trailers)
    });
}

/// Sends an error, which gRPC puts in the headers of an answer that has no body.
pub fn send_error(respond: &mut SendResponse<Bytes>, status: Status) {
    let _ = respond.send_response(status.into_http(), true);
}
