//! A response's body that holds its request's lease.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use http_body::{Body, Frame, SizeHint};

use crate::lease::TimedLease;

pin_project_lite::pin_project! {
    /// The body of a response from [`crate::RateLimit`]. A server drops it once it is sent or the end
    /// client has left, and that releases the request's lease.
    pub struct LeasedBody<Inner> {
        #[pin]
        inner: Inner,
        lease: Option<TimedLease>,
    }
}

impl<Inner> LeasedBody<Inner> {
    pub(crate) fn new(inner: Inner, lease: Option<TimedLease>) -> Self {
        Self { inner, lease }
    }

    /// Returns the service's own body, and releases the lease.
    pub fn into_inner(self) -> Inner {
        self.inner
    }
}

impl<Inner: Body> Body for LeasedBody<Inner> {
    type Data = Inner::Data;
    type Error = Inner::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        self.project().inner.poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
