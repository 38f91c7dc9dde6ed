//! Holds a lease under `concurrent` limits: acquires it, renews it and releases it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{runtime::Handle, sync::watch, task::JoinHandle};
use tonic::Status;

use crate::{
    call::{Call, random_id},
    connection::Connection,
    error::Error,
    proto::{AcquireRequest, Decision, LeaseRequest},
    releases::Releases,
    retry::retry,
};

/// A renewal is tried this soon after an acquisition or a renewal that got no answer.
const RETRY_RENEWAL: Duration = Duration::from_millis(500);

/// A place under `concurrent` limits. It is renewed in the background, and released when dropped.
#[must_use = "the lease is released when this is dropped"]
pub struct Lease {
    /// The decision that granted the lease.
    pub decision: Decision,
    /// This is `None` if the call took nothing that has to be released.
    renewer: Option<RenewerHandle>,
}

impl Lease {
    pub(crate) async fn acquire(
        connection: &Connection,
        releases: &Arc<Releases>,
        call: Call,
        patience: Duration,
    ) -> Result<Self, Error> {
        let request = AcquireRequest {
            domain: connection.domain.to_string(),
            attributes: call.attributes,
            hits: Some(call.hits),
            meters: call.meters,
            // The client makes the ID, so that it can release the lease even if no answer arrives.
            lease: random_id(),
            idempotency_key: call.idempotency_key,
        };
        let mut acquisition =
            Acquisition { connection, releases, request: &request, is_in_doubt: true };
        let attempt = || {
            connection.ask(request.clone(), async |mut stub, request| stub.acquire(request).await)
        };
        let result = retry(patience, attempt).await;
        acquisition.is_in_doubt = matches!(result, Err(Error::Unavailable(_)));

        let decision = result?;
        let has_failed_open = decision.client.is_empty();
        let length = (!has_failed_open).then(|| Duration::from_millis(decision.lease_ms));
        let needs_release = decision.expects_release || length != Some(Duration::ZERO);
        Ok(Self { decision, renewer: needs_release.then(|| acquisition.start_renewer(length)) })
    }

    /// Makes a lease for a call that has taken nothing.
    pub(crate) fn empty(decision: Decision) -> Self {
        Self { decision, renewer: None }
    }

    /// Waits until the lease is lost, because a renewal was refused or none got through in time.
    pub async fn lost(&mut self) {
        let Some(renewer) = &mut self.renewer else { return std::future::pending().await };
        // An error means that the runtime is stopping, and nothing renews the lease any more.
        let _ = renewer.lost.wait_for(|&lost| lost).await;
    }

    /// Sets the work's HTTP status, which the release reports to limits with `count` or `adapt`.
    pub fn set_status(&mut self, status: u16) {
        if let Some(renewer) = &self.renewer {
            renewer.report.send_modify(|report| report.status = status.into());
        }
    }

    /// Sets how long the work took, which the release reports to pools with `adapt`.
    pub fn set_duration(&mut self, duration: Duration) {
        if let Some(renewer) = &self.renewer {
            let duration_ms = duration.as_millis().clamp(1, u32::MAX.into()) as u32;
            renewer.report.send_modify(|report| report.duration_ms = duration_ms);
        }
    }

    /// Releases the lease as dropping it does, and waits for Weir's answer. After an error, the
    /// client tries on.
    pub async fn release(self) -> Result<(), Error> {
        let Some(RenewerHandle { lost, task, timeout, .. }) = self.renewer else { return Ok(()) };
        drop(lost);
        let late = |_| Status::deadline_exceeded("it did not confirm the release in time");
        let ended = tokio::time::timeout(timeout, task).await.map_err(late)?;
        ended.map_err(|error| Status::cancelled(error.to_string()))?
    }
}

/// The lease of a request that has been let through. Dropping it reports how long it was held.
pub(crate) struct TimedLease {
    pub lease: Lease,
    admitted_at: Instant,
}

impl TimedLease {
    pub fn start(lease: Lease) -> Self {
        Self { lease, admitted_at: Instant::now() }
    }
}

impl Drop for TimedLease {
    fn drop(&mut self) {
        self.lease.set_duration(self.admitted_at.elapsed());
    }
}

/// What a release says about the work. In both fields, 0 means unknown.
#[derive(Clone, Copy, Default)]
struct Report {
    status: u32,
    duration_ms: u32,
}

/// A request for a lease. If it gets no answer or is cancelled, dropping it releases the lease.
struct Acquisition<'a> {
    connection: &'a Connection,
    releases: &'a Arc<Releases>,
    request: &'a AcquireRequest,
    is_in_doubt: bool,
}

impl Acquisition<'_> {
    /// `length` is that of the lease, or `None` if Weir has not answered.
    fn start_renewer(&self, length: Option<Duration>) -> RenewerHandle {
        let AcquireRequest { domain, attributes, lease, .. } = self.request.clone();
        let (tell_lost, lost) = watch::channel(false);
        let (report, reported) = watch::channel(Report::default());
        let renewer = Renewer {
            connection: self.connection.clone(),
            releases: Arc::clone(self.releases),
            lease: LeaseRequest { domain, attributes, lease, ..LeaseRequest::default() },
            lost: tell_lost,
            report: reported,
        };
        let task = tokio::spawn(renewer.run(length));
        RenewerHandle { lost, report, task, timeout: self.connection.timeout }
    }
}

impl Drop for Acquisition<'_> {
    fn drop(&mut self) {
        if self.is_in_doubt && Handle::try_current().is_ok() {
            self.start_renewer(None);
        }
    }
}

/// What a [`Lease`] has of its background task.
struct RenewerHandle {
    /// This turns true if the lease is lost. Dropping it tells the renewer to release the lease.
    lost: watch::Receiver<bool>,
    report: watch::Sender<Report>,
    task: JoinHandle<Result<(), Error>>,
    timeout: Duration,
}

/// The background task of one lease.
struct Renewer {
    connection: Connection,
    releases: Arc<Releases>,
    lease: LeaseRequest,
    lost: watch::Sender<bool>,
    report: watch::Receiver<Report>,
}

impl Renewer {
    /// Renews the lease until the [`Lease`] is dropped, and releases it.
    async fn run(self, length: Option<Duration>) -> Result<(), Error> {
        self.keep_renewing(length).await;
        self.lost.closed().await;
        let Report { status, duration_ms } = *self.report.borrow();
        let release = LeaseRequest { status, duration_ms, ..self.lease };
        self.releases.send(&self.connection, release, length.is_none()).await
    }

    /// Returns when the lease is dropped or lost, or when no `concurrent` limit applies to it. It
    /// first waits for a renewal in flight, which could take the place again after its release.
    async fn keep_renewing(&self, granted: Option<Duration>) {
        let mut length = granted.unwrap_or_default();
        let mut renewed_at = Instant::now();
        let mut wait = granted.map_or(RETRY_RENEWAL, renewal_interval);
        while !wait.is_zero() && tokio::time::timeout(wait, self.lost.closed()).await.is_err() {
            let sent_at = Instant::now();
            let lease = self.lease.clone();
            match self.connection.send(lease, async |mut stub, lease| stub.renew(lease).await).await
            {
                Ok(decision) if decision.allowed => {
                    length = Duration::from_millis(decision.lease_ms);
                    renewed_at = sent_at;
                    wait = renewal_interval(length);
                }
                Err(_) if length.is_zero() || renewed_at.elapsed() < length => {
                    wait = wait.min(RETRY_RENEWAL)
                }
                _ => return self.lost.send_modify(|lost| *lost = true),
            }
        }
    }
}

/// Returns a third of the lease's length, which leaves time for several more tries.
fn renewal_interval(length: Duration) -> Duration {
    length / 3
}
