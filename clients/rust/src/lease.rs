//! Holds a lease under `concurrent` limits: acquires it, renews it and releases it.

use std::time::{Duration, Instant};

use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};

use crate::{
    call::{Call, random_id},
    connection::Connection,
    error::Error,
    proto::{AcquireRequest, Decision, LeaseRequest},
    retry::retry,
};

/// A renewal is tried this soon after an acquisition or a renewal that got no answer.
const RETRY_RENEWAL: Duration = Duration::from_millis(500);

/// A place under `concurrent` limits. It is renewed in the background, and released when dropped.
#[must_use = "the lease is released when this is dropped"]
pub struct Lease {
    /// The decision that granted the lease.
    pub decision: Decision,
    /// This turns true if the lease is lost. Dropping it tells the renewer to release the lease.
    lost: watch::Receiver<bool>,
    renewer: JoinHandle<Result<(), Error>>,
}

impl Lease {
    pub(crate) async fn acquire(
        connection: &Connection,
        call: Call,
        patience: Duration,
    ) -> Result<Self, Error> {
        // The client makes the ID, so that it can release the lease even if no answer arrives.
        let lease = LeaseRequest {
            domain: connection.domain.to_string(),
            attributes: call.attributes.clone(),
            lease: random_id(),
            status: 0,
        };
        let request = AcquireRequest {
            domain: lease.domain.clone(),
            attributes: call.attributes,
            hits: Some(call.hits),
            meters: call.meters,
            lease: lease.lease.clone(),
            idempotency_key: call.idempotency_key,
        };

        let (tell_lost, lost) = watch::channel(false);
        let (tell_granted, granted) = oneshot::channel();
        let renewer = Renewer { connection: connection.clone(), lease, lost: tell_lost };
        let renewer = tokio::spawn(renewer.run(granted));

        let attempt = || {
            connection.ask(request.clone(), async |mut stub, request| stub.acquire(request).await)
        };
        let decision = retry(patience, attempt).await?;
        // The renewer listens for as long as this sender lives, so the decision reaches it.
        let _ = tell_granted.send(decision.clone());
        Ok(Self { decision, lost, renewer })
    }

    /// Waits until the lease is lost, because a renewal was refused or none got through in time.
    pub async fn lost(&mut self) {
        // An error means that the runtime is stopping, and nothing renews the lease any more.
        let _ = self.lost.wait_for(|&lost| lost).await;
    }

    /// Releases the lease as dropping it does, and waits for Weir's answer.
    pub async fn release(self) -> Result<(), Error> {
        drop(self.lost);
        self.renewer.await.map_err(|error| tonic::Status::cancelled(error.to_string()))?
    }
}

/// The background task of one lease.
struct Renewer {
    connection: Connection,
    lease: LeaseRequest,
    lost: watch::Sender<bool>,
}

impl Renewer {
    /// Renews the lease from when it is granted until the [`Lease`] is dropped, and releases it.
    ///
    /// It also releases one that was never granted, since Weir's answer may have been lost.
    async fn run(self, granted: oneshot::Receiver<Decision>) -> Result<(), Error> {
        if let Ok(decision) = granted.await {
            tokio::select! {
                () = self.keep_renewing(decision) => self.lost.closed().await,
                () = self.lost.closed() => {}
            }
        }
        let Self { connection, lease, .. } = self;
        connection.send(lease, async |mut stub, request| stub.release(request).await).await?;
        Ok(())
    }

    /// Returns when the lease is lost, or when no `concurrent` limit applies to it.
    async fn keep_renewing(&self, granted: Decision) {
        let mut length = Duration::from_millis(granted.lease_ms);
        let mut renewed_at = Instant::now();
        let has_failed_open = granted.client.is_empty();
        let mut wait = if has_failed_open { RETRY_RENEWAL } else { renewal_interval(&granted) };
        while !wait.is_zero() {
            tokio::time::sleep(wait).await;
            let sent_at = Instant::now();
            let lease = self.lease.clone();
            match self.connection.send(lease, async |mut stub, lease| stub.renew(lease).await).await
            {
                Ok(decision) if decision.allowed => {
                    length = Duration::from_millis(decision.lease_ms);
                    renewed_at = sent_at;
                    wait = renewal_interval(&decision);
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
fn renewal_interval(decision: &Decision) -> Duration {
    Duration::from_millis(decision.lease_ms / 3)
}
