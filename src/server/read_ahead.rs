//! Shares a worker fairly between its connections, and tells how long a request has waited.
//!
//! Left alone, a connection that floods would start thousands of calls each time its task runs, and
//! every other connection's calls would wait behind them. So a connection hands on only a few
//! kilobytes a turn. What has come beyond that is read ahead with its time, since the socket would
//! not say for how long it has held it.

use std::{
    cell::Cell,
    collections::VecDeque,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

/// This is about a hundred calls, or a millisecond of work.
const BYTES_PER_TURN: usize = 8 << 10;
const CHUNK_BYTES: usize = 32 << 10;
/// So much is read ahead for one connection, and for all of a worker's. The rest waits in the
/// socket.
const MAX_BYTES: usize = 2 << 20;
const MAX_WORKER_BYTES: usize = 8 << 20;

thread_local! {
    static WORKER_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// What a stream shares with the task that serves its connection.
#[derive(Clone)]
pub struct ReadState(Arc<Mutex<Turn>>);

/// The time for which a connection's task runs before other tasks get to.
struct Turn {
    /// So many bytes may still be handed on.
    budget: usize,
    /// When the bytes arrived that were handed on last.
    arrived: Instant,
}

impl ReadState {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Turn { budget: BYTES_PER_TURN, arrived: Instant::now() })))
    }

    /// Call this each time that the connection's task runs.
    pub fn begin_turn(&self) {
        self.0.lock().budget = BYTES_PER_TURN;
    }

    /// Says when the request arrived that has just been read.
    pub fn arrived(&self) -> Instant {
        self.0.lock().arrived
    }
}

/// A stream that hands on no more than its budget, and notes when the rest arrived.
pub struct ReadAhead<Stream> {
    stream: Stream,
    state: ReadState,
    chunks: VecDeque<(Instant, Bytes)>,
    bytes: usize,
}

impl<Stream: AsyncRead + Unpin> ReadAhead<Stream> {
    pub fn new(stream: Stream, state: ReadState) -> Self {
        Self { stream, state, chunks: VecDeque::new(), bytes: 0 }
    }

    /// Takes what the socket has. An error or the end of the stream is left for a later read to
    /// find.
    fn read_ahead(&mut self, context: &mut Context<'_>) {
        let mut chunk = [0; CHUNK_BYTES];
        while self.bytes < MAX_BYTES && WORKER_BYTES.get() < MAX_WORKER_BYTES {
            let mut buffer = ReadBuf::new(&mut chunk);
            let read = Pin::new(&mut self.stream).poll_read(context, &mut buffer);
            let (Poll::Ready(Ok(())), filled @ [_, ..]) = (read, buffer.filled()) else { return };
            self.chunks.push_back((Instant::now(), Bytes::copy_from_slice(filled)));
            self.bytes += filled.len();
            WORKER_BYTES.set(WORKER_BYTES.get() + filled.len());
        }
    }
}

impl<Stream: AsyncRead + Unpin> AsyncRead for ReadAhead<Stream> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), buffer.filled().len());
        let left = this.state.0.lock().budget;
        if left == 0 {
            return Poll::Pending;
        }
        let arrived = if let Some(&mut (arrived, ref mut chunk)) = this.chunks.front_mut() {
            let length = chunk.len().min(left).min(buffer.remaining());
            buffer.put_slice(&chunk[..length]);
            chunk.advance(length);
            this.bytes -= length;
            WORKER_BYTES.set(WORKER_BYTES.get() - length);
            if chunk.is_empty() {
                this.chunks.pop_front();
            }
            arrived
        } else {
            ready!(Pin::new(&mut this.stream).poll_read(context, buffer))?;
            Instant::now()
        };
        let left = left.saturating_sub(buffer.filled().len() - before);
        *this.state.0.lock() = Turn { budget: left, arrived };
        if left == 0 {
            this.read_ahead(context);
            context.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }
}

impl<Stream> Drop for ReadAhead<Stream> {
    fn drop(&mut self) {
        WORKER_BYTES.set(WORKER_BYTES.get() - self.bytes);
    }
}

/// It offers no vectored writes. With those, h2 would make a system call for each answer of over
/// 256 bytes, as a refusal is. Without them, it gathers answers of up to 1 KiB.
impl<Stream: AsyncWrite + Unpin> AsyncWrite for ReadAhead<Stream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
