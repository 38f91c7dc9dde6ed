//! A client for `weir.v1`. It needs none of the server: use `default-features = false`.
//!
//! ```no_run
//! # async fn example() -> Result<(), weir::client::Error> {
//! use weir::client::{Call, Client};
//!
//! let weir = Client::new("127.0.0.1:8081", "api")?;
//! let call = Call::new().tenant("acme").endpoint("export");
//! weir.wait_until_allowed(&call, std::time::Duration::from_secs(30)).await?;
//! # Ok(())
//! # }
//! ```

mod call;
mod layer;
mod lease;
mod throttle;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::{Code, Request, Response, Status, metadata::AsciiMetadataValue, transport::Channel};

use self::throttle::Throttle;
pub use self::{
    call::Call,
    layer::{RateLimit, RateLimitLayer},
    lease::Lease,
};
pub use crate::proto::v1::{Decision, Limit, Usage};
use crate::proto::v1::{
    RefundRequest, SettleRequest, UsageRequest, limit::Kind, limiter_client::LimiterClient,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.detail)]
    Refused(Box<Decision>),
    /// Weir gave no decision. A client that fails open allows the call instead.
    #[error("Weir is unavailable: {}", .0.message())]
    Unavailable(Box<Status>),
    /// A mistake of the caller's, such as an unknown domain. It never fails open.
    #[error("Weir rejected the call: {}", .0.message())]
    Invalid(Box<Status>),
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument
            | Code::NotFound
            | Code::OutOfRange
            | Code::Unimplemented
            | Code::Unauthenticated => Self::Invalid(status.into()),
            _ => Self::Unavailable(status.into()),
        }
    }
}

/// What becomes of a call that asks for something, when Weir gives no decision. A report or a
/// reading that fails is always an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// It is allowed, by a decision that has no `client` and no `limits`.
    Open,
    /// It gets [`Error::Unavailable`].
    Closed,
}

/// Cheap to clone, and clones share one connection.
#[derive(Clone)]
pub struct Client {
    stub: LimiterClient<Channel>,
    domain: Arc<str>,
    timeout: Duration,
    on_failure: OnFailure,
    throttle: Option<Arc<Throttle>>,
    token: Option<AsciiMetadataValue>,
}

impl Client {
    /// For Weir's gRPC port, as `HOST:PORT`. It connects on first use, and again after a failure.
    /// Call it within a Tokio runtime.
    pub fn new(address: &str, domain: &str) -> Result<Self, Error> {
        let endpoint =
            Channel::from_shared(format!("http://{}", address.trim_start_matches("http://")))
                .map_err(|_| Status::invalid_argument(format!("`{address}` is not HOST:PORT")))?;
        Ok(Self::from_channel(endpoint.connect_timeout(DEFAULT_TIMEOUT).connect_lazy(), domain))
    }

    /// For a channel of your own, such as one that balances over replicas.
    pub fn from_channel(channel: Channel, domain: &str) -> Self {
        let stub = LimiterClient::new(channel);
        Self {
            stub,
            domain: domain.into(),
            timeout: DEFAULT_TIMEOUT,
            on_failure: OnFailure::Closed,
            throttle: None,
            token: None,
        }
    }

    /// For each call to Weir; 1 s by default. A paced call is held no longer than this.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For a service that has `--caller-token`.
    pub fn token(self, token: &str) -> Result<Self, Error> {
        let token =
            token.parse().map_err(|_| Status::invalid_argument("the token is not ASCII"))?;
        Ok(Self { token: Some(token), ..self })
    }

    /// Closed by default.
    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }

    /// While Weir refuses most calls of some kind, [`Self::check`] refuses a share of them itself.
    pub fn adaptive_throttling(self) -> Self {
        Self { throttle: Some(Arc::default()), ..self }
    }

    /// Ok if the call may go on.
    pub async fn check(&self, call: &Call) -> Result<Decision, Error> {
        let throttle = self.throttle.as_ref().filter(|_| !call.dry_run);
        if let Some(refusal) = throttle.and_then(|throttle| throttle.shed(call, Instant::now())) {
            return Err(Error::Refused(refusal));
        }
        let result = self.ask(call).await;
        match (throttle, &result) {
            (Some(throttle), Ok(decision)) => throttle.note(call, decision, Instant::now()),
            (Some(throttle), Err(Error::Refused(decision))) => {
                throttle.note(call, decision, Instant::now())
            }
            _ => {}
        }
        result
    }

    /// Asks again after each refusal's retry time. It gives up early, with the refusal, once that
    /// time lies beyond `patience`. However often it asks, the call is charged once.
    pub async fn wait_until_allowed(
        &self,
        call: &Call,
        patience: Duration,
    ) -> Result<Decision, Error> {
        let call = call.for_retries();
        retry(patience, || self.ask(&call)).await
    }

    /// Checks, with the call's meters as estimates. Pass the decision to [`Self::settle`].
    pub async fn reserve(&self, call: &Call) -> Result<Decision, Error> {
        self.verdict(
            self.send(call.to_check(&self.domain), async |mut stub, it| stub.reserve(it).await)
                .await,
        )
    }

    /// Records the call's meters as what was really used, in place of the decision's estimates if
    /// it has any.
    pub async fn settle(&self, reserved: &Decision, call: &Call) -> Result<Decision, Error> {
        let Call { attributes, meters, idempotency_key, .. } = call.clone();
        let (domain, reservation) = (self.domain.to_string(), reserved.reservation.clone());
        let request = SettleRequest { domain, attributes, reservation, meters, idempotency_key };
        self.send(request, async |mut stub, it| stub.settle(it).await).await
    }

    /// Gives back what the call was charged.
    pub async fn refund(&self, call: &Call) -> Result<Decision, Error> {
        let Call { attributes, hits, meters, idempotency_key, .. } = call.clone();
        let request = RefundRequest {
            domain: self.domain.to_string(),
            attributes,
            hits,
            meters,
            idempotency_key,
        };
        self.send(request, async |mut stub, it| stub.refund(it).await).await
    }

    /// Checks, and takes a place under the `concurrent` limits, waiting for one up to `patience`.
    pub async fn acquire(&self, call: &Call, patience: Duration) -> Result<Lease, Error> {
        Lease::acquire(self, &call.for_retries(), patience).await
    }

    /// All the limits of the call's client.
    pub async fn usage(&self, call: &Call) -> Result<Usage, Error> {
        let request =
            UsageRequest { domain: self.domain.to_string(), attributes: call.attributes.clone() };
        self.send(request, async |mut stub, it| stub.get_usage(it).await).await
    }

    async fn ask(&self, call: &Call) -> Result<Decision, Error> {
        self.verdict(
            self.send(call.to_check(&self.domain), async |mut stub, it| stub.check(it).await).await,
        )
    }

    async fn send<Message, Answer, Sent: Future<Output = Result<Response<Answer>, Status>>>(
        &self,
        message: Message,
        method: impl FnOnce(LimiterClient<Channel>, Request<Message>) -> Sent,
    ) -> Result<Answer, Error> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        if let Some(token) = &self.token {
            request.metadata_mut().insert(crate::proto::TOKEN_HEADER, token.clone());
        }
        // The channel's own timeout does not cover the wait for a connection.
        let answer = tokio::time::timeout(self.timeout, method(self.stub.clone(), request)).await;
        Ok(answer
            .map_err(|_| Status::deadline_exceeded("it did not answer in time"))??
            .into_inner())
    }

    fn verdict(&self, answer: Result<Decision, Error>) -> Result<Decision, Error> {
        match answer {
            Ok(decision) if !decision.allowed => Err(Error::Refused(decision.into())),
            Err(Error::Unavailable(_)) if self.on_failure == OnFailure::Open => {
                Ok(Decision { allowed: true, ..Decision::default() })
            }
            answer => answer,
        }
    }
}

async fn retry<Try>(patience: Duration, mut attempt: impl FnMut() -> Try) -> Result<Decision, Error>
where
    Try: Future<Output = Result<Decision, Error>>,
{
    let (started, mut backoff) = (Instant::now(), FIRST_BACKOFF);
    loop {
        let result = attempt().await;
        let least = match &result {
            Err(Error::Refused(decision)) => least_wait(decision),
            Err(Error::Unavailable(_)) => Some(Duration::ZERO),
            Ok(_) | Err(Error::Invalid(_)) => None,
        };
        let left = patience.saturating_sub(started.elapsed());
        let Some(least) = least.filter(|&least| least < left) else { return result };
        // The jitter keeps callers that were refused together from coming back together.
        tokio::time::sleep(left.min(least + backoff.mul_f64(0.5 + fastrand::f64() / 2.0))).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// None if waiting will not help. A lease's place may be given back at any moment, long before its
/// retry time.
fn least_wait(refusal: &Decision) -> Option<Duration> {
    refusal.retry_after_ms?;
    let timed =
        refusal.limits.iter().filter(|limit| !limit.shadow && limit.kind() != Kind::Concurrent);
    Some(Duration::from_millis(timed.filter_map(|limit| limit.retry_after_ms).max().unwrap_or(0)))
}

/// For leases, reservations and idempotency keys.
pub(crate) fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
