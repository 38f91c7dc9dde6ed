use std::time::{Duration, Instant};

use tokio::{sync::watch, task::JoinHandle};

use super::{Call, Client, Decision, Error, random_id, retry};
use crate::proto::v1::{AcquireRequest, LeaseRequest};

/// After a renewal that got no answer, and for a lease that was let through unchecked.
const RETRY_RENEWAL: Duration = Duration::from_millis(500);

/// A place under `concurrent` limits. It is renewed in the background, and released when dropped.
#[must_use = "the lease is released when this is dropped"]
pub struct Lease {
    pub decision: Decision,
    /// Dropping it tells the keeper to release.
    lost: watch::Receiver<bool>,
    keeper: JoinHandle<Result<(), Error>>,
}

impl Lease {
    pub(super) async fn acquire(
        client: &Client,
        call: &Call,
        patience: Duration,
    ) -> Result<Self, Error> {
        let Call { attributes, hits, meters, idempotency_key, .. } = call.clone();
        // The ID is ours, so that the place can be released even if the answer never arrives.
        let lease =
            LeaseRequest { domain: client.domain.to_string(), attributes, lease: random_id() };
        let LeaseRequest { domain, attributes, lease: id } = lease.clone();
        let request = AcquireRequest {
            domain,
            attributes,
            hits: Some(hits),
            meters,
            lease: id,
            idempotency_key,
        };

        let (tell_lost, lost) = watch::channel(false);
        let (granted, on_granted) = tokio::sync::oneshot::channel();
        let keeper = Keeper { client: client.clone(), lease, lost: tell_lost };
        let keeper = tokio::spawn(async move {
            if let Ok(decision) = on_granted.await {
                tokio::select! {
                    () = keeper.renew(decision) => keeper.lost.closed().await,
                    () = keeper.lost.closed() => {}
                }
            }
            keeper.release().await
        });

        let attempt = || async {
            client.verdict(
                client.send(request.clone(), async |mut stub, it| stub.acquire(it).await).await,
            )
        };
        let decision = retry(patience, attempt).await?;
        // The keeper listens until this sender is gone.
        let _ = granted.send(decision.clone());
        Ok(Self { decision, lost, keeper })
    }

    /// Returns if the place is lost: a renewal was refused, or none got through before it ended.
    pub async fn lost(&mut self) {
        // An error means that the runtime is stopping, and nothing renews the lease any more.
        let _ = self.lost.wait_for(|&lost| lost).await;
    }

    /// As dropping it does, but waits until Weir has the place back.
    pub async fn release(self) -> Result<(), Error> {
        drop(self.lost);
        self.keeper.await.map_err(|error| tonic::Status::cancelled(error.to_string()))?
    }
}

struct Keeper {
    client: Client,
    lease: LeaseRequest,
    lost: watch::Sender<bool>,
}

impl Keeper {
    /// Returns once there is nothing to renew.
    async fn renew(&self, first: Decision) {
        // A third of its length leaves time for several more tries.
        let pause = |decision: &Decision| Duration::from_millis(decision.lease_ms / 3);
        let mut wait = if first.client.is_empty() { RETRY_RENEWAL } else { pause(&first) };
        let (mut length, mut renewed) = (Duration::from_millis(first.lease_ms), Instant::now());
        while !wait.is_zero() {
            tokio::time::sleep(wait).await;
            let sent = Instant::now();
            match self
                .client
                .send(self.lease.clone(), async |mut stub, it| stub.renew(it).await)
                .await
            {
                Ok(decision) if decision.allowed => {
                    (length, renewed) = (Duration::from_millis(decision.lease_ms), sent);
                    wait = pause(&decision);
                }
                Err(_) if length.is_zero() || renewed.elapsed() < length => {
                    wait = wait.min(RETRY_RENEWAL)
                }
                _ => return self.lost.send_modify(|lost| *lost = true),
            }
        }
    }

    async fn release(&self) -> Result<(), Error> {
        self.client
            .send(self.lease.clone(), async |mut stub, it| stub.release(it).await)
            .await
            .map(drop)
    }
}
