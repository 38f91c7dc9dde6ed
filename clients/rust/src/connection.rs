//! Sends one request to Weir, with the client's token and timeout.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tonic::{Request, Response, Status, metadata::AsciiMetadataValue};

use crate::{
    error::Error,
    proto::{Decision, limiter_client::LimiterClient},
    transport::Transport,
};

const TOKEN_HEADER: &str = "weir-token";
const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// What becomes of a call that asks for something, when Weir gives no decision.
///
/// Settling, refunding, releasing and reading usage always return their errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The call is allowed, by a decision that has no `client` and no `limits`.
    Open,
    /// The call gets [`Error::Unavailable`].
    Closed,
}

/// A gRPC channel to Weir, with the settings that every request needs.
#[derive(Clone)]
pub struct Connection {
    pub stub: LimiterClient<Transport>,
    pub domain: Arc<str>,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub token: Option<AsciiMetadataValue>,
}

impl Connection {
    /// Sends the message with one of the stub's methods, and returns Weir's answer as it is.
    pub async fn send<Message, Answer, Sent: Future<Output = Result<Response<Answer>, Status>>>(
        &self,
        message: Message,
        method: impl FnOnce(LimiterClient<Transport>, Request<Message>) -> Sent,
    ) -> Result<Answer, Error> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        if let Some(token) = &self.token {
            request.metadata_mut().insert(TOKEN_HEADER, token.clone());
        }
        // The channel's own timeout does not cover the wait for a connection.
        let answer = tokio::time::timeout(self.timeout, method(self.stub.clone(), request)).await;
        let answer = answer.map_err(|_| Status::deadline_exceeded("it did not answer in time"));
        answer.and_then(|it| it).map(Response::into_inner).map_err(Error::from).inspect_err(warn)
    }

    /// Sends a message that asks for something. A refusal becomes an error, and `on_failure` says
    /// what happens if Weir gives no decision.
    pub async fn ask<Message, Sent: Future<Output = Result<Response<Decision>, Status>>>(
        &self,
        message: Message,
        method: impl FnOnce(LimiterClient<Transport>, Request<Message>) -> Sent,
    ) -> Result<Decision, Error> {
        match self.send(message, method).await {
            Ok(decision) if !decision.allowed => Err(Error::Refused(decision.into())),
            Err(Error::Unavailable(_)) if self.on_failure == OnFailure::Open => {
                Ok(Decision { allowed: true, ..Decision::default() })
            }
            answer => answer,
        }
    }
}

/// Logs a failure, which may go unseen otherwise.
fn warn(error: &Error) {
    static WARNED_AT: Mutex<Option<Instant>> = Mutex::new(None);
    let mut warned_at = WARNED_AT.lock().unwrap_or_else(PoisonError::into_inner);
    if warned_at.is_none_or(|at| at.elapsed() >= TIME_BETWEEN_WARNINGS) {
        *warned_at = Some(Instant::now());
        tracing::warn!("{error}");
    }
}
