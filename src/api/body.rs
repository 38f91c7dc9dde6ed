//! Bounds the memory that the bodies of all requests take together.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Request;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tonic::Status;
use tower_http::timeout::DeadlineBody;

/// A body that takes longer is given up.
pub const BODY_TIMEOUT: Duration = Duration::from_secs(3);
/// A body of up to this size is an ordinary one, and counts only if it makes the worker wait.
const ORDINARY_BYTES: usize = 16 << 10;
/// Large bodies are refused past the first bound, so that ordinary ones still have room.
const MAX_BYTES_FOR_LARGE: usize = 32 << 20;
const MAX_BYTES: usize = 64 << 20;
/// What a request takes beside its body while it waits.
const WAITING_BYTES: usize = 4 << 10;

/// The bytes that all requests of the process count for.
static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The bytes that one request counts for, until it has been answered.
#[derive(Default)]
pub struct BodyMemory(AtomicUsize);

impl BodyMemory {
    /// Notes that so many bytes of the body have come, and whether the worker `waits` for more. It
    /// fails if all bodies together take too much memory.
    pub fn grow_to(&self, received: usize, waits: bool) -> Result<(), Status> {
        let is_large = received > ORDINARY_BYTES;
        if is_large || waits {
            let bytes = received + WAITING_BYTES;
            let more = bytes - self.0.swap(bytes, Relaxed);
            let most = if is_large { MAX_BYTES_FOR_LARGE } else { MAX_BYTES };
            if RESERVED_BYTES.fetch_add(more, Relaxed) + more > most && more > 0 {
                return Err(Status::unavailable("Weir is overloaded with the bodies of requests"));
            }
        }
        Ok(())
    }
}

impl Drop for BodyMemory {
    fn drop(&mut self) {
        if let bytes @ 1.. = *self.0.get_mut() {
            RESERVED_BYTES.fetch_sub(bytes, Relaxed);
        }
    }
}

/// A request's body, which fails if all bodies together take too much memory.
pub struct BoundedBody {
    body: Incoming,
    received: usize,
    memory: Arc<BodyMemory>,
}

/// Gives a request a body that is bounded in time and room. Keep what is returned with it for as
/// long as the body's content is in memory.
pub fn bounded(
    request: Request<Incoming>,
) -> (Request<DeadlineBody<BoundedBody>>, Arc<BodyMemory>) {
    let memory = Arc::<BodyMemory>::default();
    let bound = |body| BoundedBody { body, received: 0, memory: Arc::clone(&memory) };
    (request.map(|body| DeadlineBody::new(BODY_TIMEOUT, bound(body))), memory)
}

impl Body for BoundedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let frame = frame.map_err(|error| Status::from_error(error.into()))?;
        if let Poll::Ready(Some(frame)) = &frame {
            self.received += frame.data_ref().map_or(0, Bytes::len);
        }
        self.memory.grow_to(self.received, frame.is_pending())?;
        frame.map(|frame| frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
