//! Repeats a call that was refused or got no answer, with exponential backoff.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    error::Error,
    proto::{Decision, limit::Kind},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// Makes attempts until one is allowed, or until no other could be allowed within `patience`.
pub async fn retry<Attempt: Future<Output = Result<Decision, Error>>>(
    patience: Duration,
    mut attempt: impl FnMut() -> Attempt,
) -> Result<Decision, Error> {
    let started = Instant::now();
    let mut backoff = FIRST_BACKOFF;
    loop {
        let result = attempt().await;
        let wait = match &result {
            Err(Error::Refused(decision)) => least_wait(decision),
            Err(Error::Unavailable(_)) => Some(Duration::ZERO),
            Ok(_) | Err(Error::Invalid(_)) => None,
        };
        let time_left = patience.saturating_sub(started.elapsed());
        let Some(wait) = wait.filter(|&wait| wait < time_left) else { return result };
        // The jitter keeps callers that were refused together from coming back together.
        let jitter = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::time::sleep(time_left.min(wait + jitter)).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// Returns how long the call is sure to be refused, or `None` if waiting will not help.
///
/// `concurrent` limits do not count, since a lease may be released long before their retry time.
fn least_wait(refusal: &Decision) -> Option<Duration> {
    refusal.retry_after_ms?;
    let timed =
        refusal.limits.iter().filter(|limit| !limit.shadow && limit.kind() != Kind::Concurrent);
    Some(Duration::from_millis(timed.filter_map(|limit| limit.retry_after_ms).max().unwrap_or(0)))
}
