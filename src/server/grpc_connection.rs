//! Runs one HTTP/2 connection of the gRPC port, and hands its streams to the services.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::{Ping, PingPong, server::Connection};
use tokio::time::{sleep, timeout};

use super::{
    listener::Stream,
    read_ahead::{ReadAhead, ReadState},
};
use crate::api::grpc::{self, GrpcServices};

/// An HTTP/2 connection may have this many calls at once. Past that, the caller waits or opens
/// another. The number is above that of the paced calls that a worker may hold, so those never
/// block the others.
pub const MAX_STREAMS: u32 = 16_384;
pub const PING_EVERY: Duration = Duration::from_secs(60);
/// A peer that takes longer to answer a ping, or to begin HTTP/2, has gone.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(20);
/// The peer may send this much that Weir has not read, on one stream and on all together.
const WINDOW_BYTES: u32 = 1 << 20;
const MAX_HEADER_BYTES: u32 = 16 << 10;

/// Serves the connection until it ends. When `closing` ends, the peer is told to start no further
/// calls, and those in flight are finished.
pub async fn serve(
    stream: impl Stream,
    services: &GrpcServices,
    closing: impl Future,
) -> anyhow::Result<()> {
    let reads = ReadState::new();
    let handshake = h2::server::Builder::new()
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        // Envoy resets each call that times out. By default, h2 ends the connection when over 20
        // such calls wait to be accepted, which a short stall would cause.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .handshake(ReadAhead::new(stream, reads.clone()));
    let mut closing = pin!(closing);
    let mut connection = tokio::select! {
        biased;
        connection = timeout(PEER_TIMEOUT, handshake) => connection??,
        _ = &mut closing => return Ok(()),
    };

    let pings = connection.ping_pong().expect("the pings are taken only once");
    let serve = async {
        tokio::select! {
            biased;
            ended = accept_streams(&mut connection, &reads, services) => return ended,
            _ = closing => {}
        }
        connection.graceful_shutdown();
        accept_streams(&mut connection, &reads, services).await
    };
    tokio::select! {
        biased;
        ended = serve => Ok(ended?),
        silent = keep_alive(pings) => silent,
    }
}

/// Reads and writes for the connection until it ends. Each turn gives all new streams their tasks
/// before any of those tasks runs, so that their answers can leave in one write.
async fn accept_streams(
    connection: &mut Connection<impl Stream, Bytes>,
    reads: &ReadState,
    services: &GrpcServices,
) -> Result<(), h2::Error> {
    poll_fn(|context| {
        reads.begin_turn();
        while let Some((request, respond)) = ready!(connection.poll_accept(context)).transpose()? {
            services.serve(grpc::IncomingCall { request, respond, arrived: reads.arrived() });
        }
        Poll::Ready(Ok(()))
    })
    .await
}

/// Pings the peer now and then, and fails when it does not answer.
async fn keep_alive(mut pings: PingPong) -> anyhow::Result<()> {
    loop {
        sleep(PING_EVERY).await;
        timeout(PEER_TIMEOUT, pings.ping(Ping::opaque())).await??;
    }
}
