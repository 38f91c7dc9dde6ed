//! Sends the releases of leases, and repeats those that get no answer.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tonic::Status;

use crate::{connection::Connection, error::Error, proto::LeaseRequest, retry::retry};

/// While Weir is away, so many releases wait for it, each for so long. Other leases end by
/// themselves.
const MAX_WAITING: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(60);

/// The releases of a client and its clones. While Weir is away they take turns, so that they add
/// little to its load.
pub struct Releases {
    waiting: Semaphore,
    turn: Mutex<()>,
}

impl Releases {
    pub fn new() -> Self {
        Self { waiting: Semaphore::new(MAX_WAITING), turn: Mutex::new(()) }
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
        let full = |_| Status::unavailable("too many releases are waiting for it");
        let _place = self.waiting.try_acquire().map_err(full)?;
        let _turn = self.turn.lock().await;
        retry(PATIENCE, attempt).await.map(drop)
    }
}
