//! Sends the releases of leases, and repeats those that get no answer.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tonic::Status;

use crate::{connection::Connection, error::Error, proto::LeaseRequest, retry::retry};

/// While Weir is away, so many releases wait for it, each for so long. Other leases end by
/// themselves.
const MAX_WAITING: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(60);

/// The releases of a client and its clones.
pub struct Releases {
    /// Each call that gets no answer adds a release, and those must not hold up the granted leases.
    unanswered: ReleaseQueue,
    granted: ReleaseQueue,
}

/// Releases that wait while Weir is away. They take turns, to add little to its load.
struct ReleaseQueue {
    waiting: Semaphore,
    turn: Mutex<()>,
}

impl Releases {
    pub fn new() -> Self {
        let queue = || ReleaseQueue { waiting: Semaphore::new(MAX_WAITING), turn: Mutex::new(()) };
        Self { unanswered: queue(), granted: queue() }
    }

    pub async fn send(
        &self,
        connection: &Connection,
        release: LeaseRequest,
        is_weir_away: bool,
    ) -> Result<(), Error> {
        let attempt = || {
            connection.send(release.clone(), async |mut stub, request| stub.release(request).await)
        };
        if !is_weir_away {
            match attempt().await {
                Err(Error::Unavailable(_)) => {}
                answer => return answer.map(drop),
            }
        }
        let queue = if is_weir_away { &self.unanswered } else { &self.granted };
        let full = |_| Status::unavailable("too many releases are waiting for it");
        let _place = queue.waiting.try_acquire().map_err(full)?;
        let _turn = queue.turn.lock().await;
        retry(PATIENCE, attempt).await.map(drop)
    }
}
