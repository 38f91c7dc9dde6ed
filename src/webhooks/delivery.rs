//! Sends what is due in the outbox, and says when to try again what the receiver has not taken.

use std::time::Duration;

use futures_util::future::join_all;
use metrics::{counter, gauge};
use tokio::{sync::watch, time::sleep};

use super::{
    PAUSE,
    claims::Claims,
    log_store_error,
    outbox::{Outbox, Parcel},
    receiver::{Receiver, Undelivered},
    stopped,
};
use crate::{counters::Backend, limit::Millis, storage::StoreError, telemetry::logs::Throttle};

/// A replica sends this many webhooks at once.
const BATCH: usize = 32;
/// Each wait is as long as the webhook has waited so far, and so doubles, within these bounds.
const SHORTEST_WAIT: Millis = 1_000;
const LONGEST_WAIT: Millis = 3_600_000;
/// A webhook that still fails at this age is given up.
const MAX_AGE: Millis = 3 * 86_400_000;
/// At a stop, an answer that is on its way gets this long, so that its webhook is not sent twice.
const LAST_ANSWER_WAIT: Duration = Duration::from_millis(250);

static FAILURE_LOG: Throttle = Throttle::new();

/// What has become of a webhook, or of one try to send it.
#[derive(Clone, Copy)]
pub enum Fate {
    Delivered,
    Failed,
    Expired,
    /// There was no room for it.
    Dropped,
}

impl Fate {
    const ALL: [Self; 4] = [Self::Delivered, Self::Failed, Self::Expired, Self::Dropped];

    pub fn count(self, webhooks: usize) {
        let result = ["delivered", "failed", "expired", "dropped"][self as usize];
        counter!("weir_webhooks_total", "result" => result).increment(webhooks as u64);
    }
}

/// Takes webhooks from the outbox to the receiver.
pub struct Courier {
    receiver: Receiver,
    outbox: Outbox,
    backend: Backend,
    claims: Option<Claims>,
    /// The outbox has yet to be told of these tries. Each has the wait before the next, if any.
    tried: Vec<(Parcel, Option<Millis>)>,
}

impl Courier {
    pub fn new(receiver: Receiver, outbox: Outbox, backend: Backend) -> Self {
        Fate::ALL.into_iter().for_each(|fate| fate.count(0));
        let claims = backend.redis().and_then(Claims::new);
        Self { receiver, outbox, backend, claims, tried: Vec::new() }
    }

    pub async fn run(&mut self, stop: &watch::Receiver<()>) {
        loop {
            let sent = self.send_batch(stop).await;
            let goes_well = sent.inspect_err(log_store_error).unwrap_or(false);
            tokio::select! {
                biased;
                () = stopped(stop) => return,
                () = sleep(if goes_well { Duration::ZERO } else { PAUSE }) => {}
            }
        }
    }

    /// Sends one batch, and says whether the receiver has taken any of it.
    async fn send_batch(&mut self, stop: &watch::Receiver<()>) -> Result<bool, StoreError> {
        if !self.backend.is_reachable() {
            return Ok(false);
        }
        self.record_tries().await?;
        let most = if self.claims.as_ref().is_some_and(Claims::must_wait) { 0 } else { BATCH };
        let (parcels, backlog) = self.outbox.claim(most).await?;
        gauge!("weir_webhooks_waiting").set(backlog.messages as f64);
        gauge!("weir_webhook_oldest_seconds").set(Duration::from_millis(backlog.oldest_age));

        let parcels = self.leave_others_to_their_regions(parcels).await?;

        let receiver = &self.receiver;
        let send = |parcel: Parcel| async move {
            let cut_short = async {
                stopped(stop).await;
                sleep(LAST_ANSWER_WAIT).await;
            };
            let wait = tokio::select! {
                sent = receiver.send(&parcel.message) => next_wait(&parcel, sent),
                () = cut_short => Some(0),
            };
            (parcel, wait)
        };
        self.tried.extend(join_all(parcels.into_iter().map(send)).await);
        let goes_well = self.tried.iter().any(|(_, wait)| wait.is_none());
        self.record_tries().await?;
        Ok(goes_well)
    }

    /// Gives the parcels that this region is to send, and counts the others as done with.
    async fn leave_others_to_their_regions(
        &mut self,
        parcels: Vec<Parcel>,
    ) -> Result<Vec<Parcel>, StoreError> {
        let Some(claims) = &mut self.claims else { return Ok(parcels) };
        let messages: Vec<_> = parcels.iter().map(|parcel| &parcel.message).collect();
        let are_own = claims.claim(&messages).await?;
        let (own, others): (Vec<_>, Vec<_>) = parcels.into_iter().zip(are_own).partition(|it| it.1);
        self.tried.extend(others.into_iter().map(|(parcel, _)| (parcel, None)));
        Ok(own.into_iter().map(|(parcel, _)| parcel).collect())
    }

    async fn record_tries(&mut self) -> Result<(), StoreError> {
        if !self.tried.is_empty() {
            self.outbox.finish(&self.tried).await?;
            self.tried.clear();
        }
        Ok(())
    }
}

/// Counts and logs a try, and gives the wait before the next one, if there is to be one.
fn next_wait(parcel: &Parcel, sent: Result<(), Undelivered>) -> Option<Millis> {
    let Err(Undelivered { cause, retry_after }) = sent else {
        Fate::Delivered.count(1);
        return None;
    };
    Fate::Failed.count(1);
    let id = &parcel.message.id;
    if parcel.age >= MAX_AGE {
        Fate::Expired.count(1);
        tracing::error!(id, body = parcel.message.body, "a webhook is given up: {cause}");
        return None;
    }
    if FAILURE_LOG.is_due() {
        tracing::warn!(id, "a webhook will be tried again: {cause}");
    }
    let wait = parcel.age.max(retry_after).clamp(SHORTEST_WAIT, LONGEST_WAIT);
    Some(wait + fastrand::u64(..=wait / 4))
}
