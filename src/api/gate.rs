//! What comes before any decision: the caller's token, room for the call, and its span.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use http::Request;
use opentelemetry::{Context, trace::FutureExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_http::timeout::DeadlineBody;

use super::{CallError, pressure::Pressure};
use crate::{
    policy::{KeyHash, files},
    proto::TOKEN_HEADER,
    telemetry::{CallMetrics, traces},
};

/// A body that takes longer gives up its place.
const BODY_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn with_timeout<Body>(request: Request<Body>) -> Request<DeadlineBody<Body>> {
    request.map(|body| DeadlineBody::new(BODY_TIMEOUT, body))
}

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
    pressure: Arc<Mutex<Pressure>>,
    metrics: Arc<CallMetrics>,
}

/// A call that has been let in.
pub(super) struct Pass {
    _place: OwnedSemaphorePermit,
    span: Option<Context>,
    in_line: Option<InLine>,
}

/// A call with a deadline, until the worker starts on it.
struct InLine {
    pressure: Arc<Mutex<Pressure>>,
    since: Instant,
    patience: Duration,
}

impl Drop for InLine {
    fn drop(&mut self) {
        self.pressure.lock().leave(self.since.elapsed(), self.patience);
    }
}

/// When a request came, in its extensions.
#[derive(Clone, Copy)]
pub(super) struct Arrival(Instant);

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
    pub fn new(tokens: CallerTokens, max_in_flight: u32, metrics: Arc<CallMetrics>) -> Self {
        let pressure = Arc::new(Mutex::new(Pressure::new(Instant::now())));
        Self { tokens, pressure, places: Arc::new(Semaphore::new(max_in_flight as usize)), metrics }
    }

    /// `name` is that of its span, so it must hold nothing of an end client's.
    pub(super) fn admit<Body>(
        &self,
        name: &str,
        request: &Request<Body>,
        patience: Option<Duration>,
    ) -> Result<Pass, CallError> {
        let (tokens, headers) = (&self.tokens.0, request.headers());
        let is_known = |token: &http::HeaderValue| tokens.contains(&KeyHash::of(token.as_bytes()));
        if !tokens.is_empty() && !headers.get(TOKEN_HEADER).is_some_and(is_known) {
            self.metrics.unauthenticated.increment(1);
            return Err(CallError::Unauthenticated);
        }
        let place =
            Arc::clone(&self.places).try_acquire_owned().map_err(|_| shed(&self.metrics))?;
        let join = |patience| {
            let since = Instant::now();
            let has_room = self.pressure.lock().join(since);
            let in_line =
                has_room.then(|| InLine { pressure: Arc::clone(&self.pressure), since, patience });
            in_line.ok_or_else(|| shed(&self.metrics))
        };
        Ok(Pass {
            _place: place,
            in_line: patience.map(join).transpose()?,
            span: traces::span(name, headers),
        })
    }
}

impl Pass {
    pub fn arrival(&self) -> Option<Arrival> {
        self.in_line.as_ref().map(|it| Arrival(it.since))
    }

    pub async fn attend<Work: Future>(mut self, work: Work) -> Work::Output {
        self.in_line = None;
        match self.span.take() {
            None => work.await,
            Some(span) => Box::pin(work.with_context(span)).await,
        }
    }
}
