//! What comes before any decision: the caller's token, the time that the call has left, and its
//! span.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use http::Request;
use opentelemetry::{Context, trace::FutureExt};
use parking_lot::Mutex;

use super::{CallError, body::BodyReservation};
use crate::{
    decision::Limiter,
    policy::{KeyHash, files},
    proto::TOKEN_HEADER,
    telemetry::{logs::Throttle, traces},
};

/// A call that has waited for this part of its time could hardly be answered in time. To turn it
/// away at once is what keeps the calls behind it from being late too.
const LONGEST_WAIT: f64 = 0.7;
/// Marks the calls of `weir check`, which do not show that a gateway reaches the service.
pub const CHECK_HEADER: &str = "weir-check";

static WRONG_TOKEN_LOG: Throttle = Throttle::new();

/// The tokens that callers may send. With none, anyone may call. They are held as hashes, so that
/// the time of a comparison tells nothing.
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

/// Holds the time at which the bytes arrived that a connection is now handing on.
#[derive(Clone)]
pub struct Arrivals(Arc<Mutex<Instant>>);

impl Default for Arrivals {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl Arrivals {
    pub fn set(&self, arrived: Instant) {
        *self.0.lock() = arrived;
    }

    /// Gives the deadline of the request that has just been read, which has this timeout.
    pub(super) fn deadline(&self, timeout: Duration) -> Deadline {
        Deadline { arrived: *self.0.lock(), timeout }
    }
}

/// When a request came and how long its caller can wait. It is kept in the request's extensions.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    arrived: Instant,
    timeout: Duration,
}

impl Deadline {
    /// Gives what is left of the caller's timeout after the wait for the worker.
    pub fn time_left(self, limiter: &Limiter) -> Result<Duration, CallError> {
        let waited = self.arrived.elapsed();
        limiter.note_wait(waited, self.timeout);
        self.timeout.checked_sub(waited).ok_or_else(|| shed(limiter))
    }
}

fn shed(limiter: &Limiter) -> CallError {
    limiter.metrics.shed.count();
    CallError::Unavailable("Weir is overloaded".into())
}

/// Admits calls to one worker: checks the caller's token, and turns away what has waited too long.
#[derive(Clone)]
pub struct Gate {
    tokens: CallerTokens,
    limiter: Arc<Limiter>,
}

/// A call that has been let in.
pub(super) struct Admission {
    span: Option<Context>,
}

impl Gate {
    pub fn new(tokens: CallerTokens, limiter: Arc<Limiter>) -> Self {
        Self { tokens, limiter }
    }

    /// Lets a call in, or says why not. `name` is that of its span, so it must hold nothing of an
    /// end client's.
    pub(super) fn admit<Body>(
        &self,
        name: &str,
        request: &Request<Body>,
        deadline: Option<Deadline>,
    ) -> Result<Admission, CallError> {
        let (tokens, headers) = (&self.tokens.0, request.headers());
        let is_known = |token: &http::HeaderValue| tokens.contains(&KeyHash::of(token.as_bytes()));
        if !tokens.is_empty() && !headers.get(TOKEN_HEADER).is_some_and(is_known) {
            self.limiter.metrics.unauthenticated.count();
            if WRONG_TOKEN_LOG.is_due() {
                let fault = if headers.contains_key(TOKEN_HEADER) { "a wrong" } else { "no" };
                tracing::warn!(
                    "a call has {fault} Weir-Token header, so it gets no decision, and its gateway \
                     may let it through"
                );
            }
            return Err(CallError::Unauthenticated);
        }
        // The flag is written once a second, so calls do not contend for it.
        let has_traffic = &self.limiter.metrics.has_traffic;
        if !has_traffic.load(Relaxed) && !headers.contains_key(CHECK_HEADER) {
            has_traffic.store(true, Relaxed);
        }
        if let Some(Deadline { arrived, timeout }) = deadline
            && arrived.elapsed() > timeout.mul_f64(LONGEST_WAIT)
        {
            self.limiter.note_wait(arrived.elapsed(), timeout);
            return Err(shed(&self.limiter));
        }
        Ok(Admission { span: traces::span(name, headers) })
    }
}

impl Admission {
    /// Does the call's work, and counts its `body` as being in memory until that is done.
    pub async fn run<Work: Future>(
        self,
        work: Work,
        body: Option<Arc<BodyReservation>>,
    ) -> Work::Output {
        let _body = body;
        match self.span {
            None => work.await,
            Some(span) => Box::pin(work.with_context(span)).await,
        }
    }
}
