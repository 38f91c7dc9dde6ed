//! Checks the caller's token and starts the call's span, before any decision is made.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{anyhow, ensure};
use futures_util::future::Either;
use http::Request;
use opentelemetry::{Context, trace::FutureExt};

use super::CallError;
use crate::{
    decision::Limiter,
    policy::{KeyHash, files},
    proto::TOKEN_HEADER,
    telemetry::{logs::Throttle, traces},
};

/// Marks the calls of `weir check`, which do not show that a gateway reaches the service.
pub const CHECK_HEADER: &str = "weir-check";

static WRONG_TOKEN_LOG: Throttle = Throttle::new();

/// The tokens that callers may send. With none, anyone may call. They are held as hashes, so that
/// the time of a comparison tells nothing.
#[derive(Clone)]
pub struct CallerTokens(Vec<KeyHash>);

impl CallerTokens {
    pub fn new(given: &[String], file: Option<&Path>) -> anyhow::Result<Self> {
        let read = |path| {
            files::read(path).map_err(|problem| anyhow!("{}: {}", path.display(), problem.cause))
        };
        let text = file.map(read).transpose()?.unwrap_or_default();
        let tokens = given.iter().map(String::as_str).chain(text.lines()).map(str::trim);
        let tokens =
            tokens.filter(|token| !token.is_empty()).map(|token| KeyHash::of(token.as_bytes()));
        let tokens: Vec<KeyHash> = tokens.collect();
        // A secret that was left blank by mistake must not let everyone in.
        ensure!(
            !tokens.is_empty() || given.is_empty() && file.is_none(),
            "the callers' token is empty"
        );
        Ok(Self(tokens))
    }
}

/// Admits calls to one worker: checks the caller's token, and starts the call's span.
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
        // Only the first call after the doctor clears the flag writes it, so calls do not contend.
        let has_traffic = &self.limiter.metrics.has_traffic;
        if !has_traffic.load(Relaxed) && !headers.contains_key(CHECK_HEADER) {
            has_traffic.store(true, Relaxed);
        }
        Ok(Admission { span: traces::span(name, headers) })
    }
}

impl Admission {
    /// Does the call's work within its span.
    pub fn run<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> {
        match self.span {
            None => Either::Left(work),
            Some(span) => Either::Right(work.with_context(span)),
        }
    }
}
