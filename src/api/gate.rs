//! What comes before any decision: the caller's token, room for the call, and its span.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use http::Request;
use opentelemetry::{Context, trace::FutureExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::CallError;
use crate::{
    policy::{KeyHash, files},
    proto::TOKEN_HEADER,
    telemetry::{CallMetrics, traces},
};

/// For each worker, with the paced calls that it holds. Past it, a call is turned away.
const MAX_IN_FLIGHT: usize = 16_384;

/// By their hashes, so that the time of a comparison tells nothing. With none, anyone may call.
#[derive(Clone)]
pub struct CallerTokens(Vec<KeyHash>);

impl CallerTokens {
    pub fn new(given: &[String], file: Option<&Path>) -> anyhow::Result<Self> {
        let read =
            |it| files::read(it).map_err(|problem| anyhow!("{}: {}", it.display(), problem.cause));
        let text = file.map(read).transpose()?.unwrap_or_default();
        let tokens = given.iter().map(String::as_str).chain(text.lines()).map(str::trim);
        let tokens = tokens.filter(|it| !it.is_empty()).map(|it| KeyHash::of(it.as_bytes()));
        let tokens: Vec<KeyHash> = tokens.collect();
        // A secret that was left blank by mistake must not let everyone in.
        ensure!(
            !tokens.is_empty() || given.is_empty() && file.is_none(),
            "the callers' token is empty"
        );
        Ok(Self(tokens))
    }
}

/// One worker's.
#[derive(Clone)]
pub struct Gate {
    tokens: CallerTokens,
    places: Arc<Semaphore>,
    metrics: Arc<CallMetrics>,
}

/// A call that has been let in.
pub(super) struct Pass {
    _place: OwnedSemaphorePermit,
    span: Option<Context>,
}

/// When a request came, in its extensions.
#[derive(Clone, Copy)]
pub(super) struct Arrival(pub Instant);

impl Arrival {
    /// What the wait for a worker has left of it. A call whose caller has gone is not worth deciding.
    pub fn rest_of(self, patience: Duration, metrics: &CallMetrics) -> Result<Duration, CallError> {
        patience.checked_sub(self.0.elapsed()).ok_or_else(|| shed(metrics))
    }
}

fn shed(metrics: &CallMetrics) -> CallError {
    metrics.shed.increment(1);
    CallError::Unavailable("Weir is overloaded".into())
}

impl Gate {
    pub fn new(tokens: CallerTokens, metrics: Arc<CallMetrics>) -> Self {
        Self { tokens, places: Arc::new(Semaphore::new(MAX_IN_FLIGHT)), metrics }
    }

    /// `name` is that of its span, so it must hold nothing of an end client's.
    pub(super) fn admit<Body>(
        &self,
        name: &str,
        request: &Request<Body>,
    ) -> Result<Pass, CallError> {
        let (tokens, headers) = (&self.tokens.0, request.headers());
        let is_known = |token: &http::HeaderValue| tokens.contains(&KeyHash::of(token.as_bytes()));
        if !tokens.is_empty() && !headers.get(TOKEN_HEADER).is_some_and(is_known) {
            self.metrics.unauthenticated.increment(1);
            return Err(CallError::Unauthenticated);
        }
        let place =
            Arc::clone(&self.places).try_acquire_owned().map_err(|_| shed(&self.metrics))?;
        Ok(Pass { _place: place, span: traces::span(name, headers) })
    }
}

impl Pass {
    pub async fn attend<Work: Future>(mut self, work: Work) -> Work::Output {
        match self.span.take() {
            None => work.await,
            Some(span) => Box::pin(work.with_context(span)).await,
        }
    }
}
