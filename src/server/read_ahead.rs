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
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::api::gate::Arrivals;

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

/// The bytes that a connection may still hand on before other tasks get to run.
#[derive(Clone, Default)]
pub struct ReadBudget(Arc<AtomicUsize>);

impl ReadBudget {
    /// Call this each time that the connection's task runs.
    pub fn refill(&self) {
        self.0.store(BYTES_PER_TURN, Relaxed);
    }
}

/// A stream that hands on no more than its budget, and notes when the rest arrived.
pub struct ReadAhead<Stream> {
    stream: Stream,
    budget: ReadBudget,
    arrivals: Arrivals,
    chunks: VecDeque<(Instant, Bytes)>,
    bytes: usize,
}

impl<Stream: AsyncRead + Unpin> ReadAhead<Stream> {
    pub fn new(stream: Stream, budget: ReadBudget, arrivals: Arrivals) -> Self {
        Self { stream, budget, arrivals, chunks: VecDeque::new(), bytes: 0 }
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
        let left = this.budget.0.load(Relaxed);
        if left == 0 {
            return Poll::Pending;
        }
        if let Some((arrived, chunk)) = this.chunks.front_mut() {
            let length = chunk.len().min(left).min(buffer.remaining());
            buffer.put_slice(&chunk[..length]);
            chunk.advance(length);
            this.arrivals.set(*arrived);
            this.bytes -= length;
            WORKER_BYTES.set(WORKER_BYTES.get() - length);
            if chunk.is_empty() {
                this.chunks.pop_front();
            }
        } else {
            ready!(Pin::new(&mut this.stream).poll_read(context, buffer))?;
            this.arrivals.set(Instant::now());
        }
        let left = left.saturating_sub(buffer.filled().len() - before);
        this.budget.0.store(left, Relaxed);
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

impl<Stream: AsyncWrite + Unpin> AsyncWrite for ReadAhead<Stream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
