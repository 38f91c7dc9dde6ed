//! The client's settings, and a method for each thing that a program can ask of Weir.

use std::{sync::Arc, time::Duration};

use http::Uri;
use tokio::time::Instant;
use tonic::{Status, transport::Channel};

use crate::{
    call::Call,
    connection::{Connection, OnFailure},
    error::Error,
    lease::Lease,
    proto::{
        Decision, RefundRequest, SettleRequest, Usage, UsageRequest, limiter_client::LimiterClient,
    },
    releases::Releases,
    retry::retry,
    throttle::Throttle,
    transport::Transport,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

/// A client for one domain of a Weir service. It is cheap to clone, and clones share a connection.
#[derive(Clone)]
pub struct Client {
    connection: Connection,
    releases: Arc<Releases>,
    throttle: Option<Arc<Throttle>>,
}

impl Client {
    /// Makes a client for Weir's gRPC port, which is given as `HOST:PORT`.
    ///
    /// It connects on first use, and again after a failure. Call this within a Tokio runtime.
    pub fn new(address: &str, domain: &str) -> Result<Self, Error> {
        let not_an_address = || Status::invalid_argument(format!("`{address}` is not HOST:PORT"));
        let origin = format!("http://{}", address.trim_start_matches("http://")).parse().ok();
        let origin = origin.filter(|uri: &Uri| uri.port().is_some()).ok_or_else(not_an_address)?;
        Ok(Self::with_stub(LimiterClient::with_origin(Transport::direct(), origin), domain))
    }

    /// Makes a client on a channel of your own, such as one with TLS or one that balances over
    /// replicas.
    pub fn from_channel(channel: Channel, domain: &str) -> Self {
        Self::with_stub(LimiterClient::new(Transport::Channel(channel)), domain)
    }

    fn with_stub(stub: LimiterClient<Transport>, domain: &str) -> Self {
        let connection = Connection {
            stub,
            domain: domain.into(),
            timeout: DEFAULT_TIMEOUT,
            on_failure: OnFailure::Closed,
            token: None,
        };
        Self { connection, releases: Releases::new().into(), throttle: None }
    }

    /// Sets how long each call waits for Weir, which is one second by default. Weir holds a paced
    /// call no longer than this.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.connection.timeout = timeout;
        self
    }

    /// Sets the token that is sent to a service that was started with `--caller-token`.
    pub fn token(mut self, token: &str) -> Result<Self, Error> {
        let token =
            token.parse().map_err(|_| Status::invalid_argument("the token is not ASCII"))?;
        self.connection.token = Some(token);
        Ok(self)
    }

    /// Sets what happens when Weir gives no decision. The default is [`OnFailure::Closed`].
    pub fn on_failure(mut self, on_failure: OnFailure) -> Self {
        self.connection.on_failure = on_failure;
        self
    }

    /// Lets [`Self::check`] and the layer refuse some calls themselves, while Weir refuses most
    /// calls like them.
    pub fn adaptive_throttling(self) -> Self {
        Self { throttle: Some(Arc::default()), ..self }
    }

    /// Asks whether the call may go on, and charges it if so. A refusal is [`Error::Refused`].
    pub async fn check(&self, call: &Call) -> Result<Decision, Error> {
        self.throttled(call, self.check_unthrottled(call), |decision| decision).await
    }

    /// Checks the call, and checks it again after each refusal's retry time.
    ///
    /// It returns the refusal at once if that time lies beyond `patience`. However often it asks,
    /// the call is charged once.
    pub async fn wait_until_allowed(
        &self,
        call: &Call,
        patience: Duration,
    ) -> Result<Decision, Error> {
        let call = call.for_retries(patience);
        retry(patience, || self.check_unthrottled(&call)).await
    }

    /// Checks the call, and charges its meters as estimates. Pass the decision to [`Self::settle`].
    pub async fn reserve(&self, call: &Call) -> Result<Decision, Error> {
        let request = call.to_check_request(self.domain());
        self.connection.ask(request, async |mut stub, request| stub.reserve(request).await).await
    }

    /// Records the call's meters as what was really used. They replace the estimates of
    /// `reserved`, if it has any.
    pub async fn settle(&self, reserved: &Decision, call: &Call) -> Result<Decision, Error> {
        let Call { attributes, meters, idempotency_key, .. } = call.clone();
        let reservation = reserved.reservation.clone();
        let domain = self.domain();
        let request = SettleRequest { domain, attributes, reservation, meters, idempotency_key };
        self.connection.send(request, async |mut stub, request| stub.settle(request).await).await
    }

    /// Gives back what the call was charged.
    pub async fn refund(&self, call: &Call) -> Result<Decision, Error> {
        let Call { attributes, hits, meters, idempotency_key, .. } = call.clone();
        let request =
            RefundRequest { domain: self.domain(), attributes, hits, meters, idempotency_key };
        self.connection.send(request, async |mut stub, request| stub.refund(request).await).await
    }

    /// Checks the call and takes a lease under its `concurrent` limits. It waits up to `patience`
    /// for one to be free.
    pub async fn acquire(&self, call: &Call, patience: Duration) -> Result<Lease, Error> {
        if call.dry_run {
            return self.wait_until_allowed(call, patience).await.map(Lease::empty);
        }
        Lease::acquire(&self.connection, &self.releases, call.for_retries(patience), patience).await
    }

    /// Reads all the limits of whoever makes the call, and charges nothing.
    pub async fn usage(&self, call: &Call) -> Result<Usage, Error> {
        let request = UsageRequest { domain: self.domain(), attributes: call.attributes.clone() };
        self.connection.send(request, async |mut stub, request| stub.get_usage(request).await).await
    }

    /// Asks about a request for the layer, and takes its lease.
    pub(crate) async fn admit(&self, call: &Call) -> Result<Lease, Error> {
        self.throttled(call, self.acquire(call, Duration::ZERO), |lease| &lease.decision).await
    }

    /// Runs `ask`, unless adaptive throttling sheds the call.
    async fn throttled<Answer>(
        &self,
        call: &Call,
        ask: impl Future<Output = Result<Answer, Error>>,
        decision_of: fn(&Answer) -> &Decision,
    ) -> Result<Answer, Error> {
        let Some(throttle) = self.throttle.as_ref().filter(|_| !call.dry_run) else {
            return ask.await;
        };
        if let Some(refusal) = throttle.shed(call, Instant::now()) {
            return Err(Error::Refused(refusal));
        }
        let result = ask.await;
        match &result {
            Ok(answer) => throttle.record(call, decision_of(answer), Instant::now()),
            Err(Error::Refused(decision)) => throttle.record(call, decision, Instant::now()),
            Err(_) => {}
        }
        result
    }

    async fn check_unthrottled(&self, call: &Call) -> Result<Decision, Error> {
        let request = call.to_check_request(self.domain());
        self.connection.ask(request, async |mut stub, request| stub.check(request).await).await
    }

    fn domain(&self) -> String {
        self.connection.domain.to_string()
    }
}
