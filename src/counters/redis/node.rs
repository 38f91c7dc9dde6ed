//! Keeps one worker connected to one node. It sends what is queued as pipelines of script runs, and
//! connects afresh when the connection is no longer to be trusted. While the node is down, its jobs
//! fail at once, and the fallback decides them.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    RedisCounters,
    connection::{Connection, SendMode, watch_for_silence},
};
use crate::{
    counters::queue::{Backlog, Progress, Queue, queue},
    storage::{Clock, StoreError, redis::Address},
};

/// A ping finds a connection that has closed before a call does, since a call is not resent.
const PING_WHEN_IDLE: Duration = Duration::from_millis(500);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

pub fn start(counters: RedisCounters, address: Address, mode: SendMode, clock: Clock) -> Queue {
    let (queue, backlog) = queue();
    let progress = Arc::clone(&backlog.1);
    tokio::spawn(
        Node { counters, address, mode, clock, progress, connection: None }.serve(backlog),
    );
    queue
}

struct Node {
    counters: RedisCounters,
    address: Address,
    mode: SendMode,
    clock: Clock,
    progress: Arc<Progress>,
    connection: Option<Arc<Connection>>,
}

impl Node {
    async fn serve(mut self, mut backlog: Backlog) {
        loop {
            if let Some(connection) = &self.connection {
                connection.until_it_has_room().await;
            }
            let mut jobs = match timeout(PING_WHEN_IDLE, backlog.take()).await {
                Ok(Some(jobs)) => jobs,
                Ok(None) => return,
                // An idle node that has no connection is left alone until a call needs it.
                Err(_idle) if self.connection.is_none() => continue,
                Err(_idle) => Vec::new(),
            };
            match self.connection().await {
                Ok(connection) => {
                    backlog.dispatch(&mut jobs);
                    connection.send(jobs, self.mode, &self.clock);
                }
                Err(error) => {
                    jobs.into_iter().for_each(|job| job.fail(&error));
                    self.connection = self.outlast_outage(&mut backlog, error).await;
                    self.progress.note_reply();
                }
            }
        }
    }

    async fn connection(&mut self) -> Result<Arc<Connection>, StoreError> {
        match self.connection.as_ref().map(|connection| (connection, connection.fault())) {
            Some((connection, None)) => Ok(Arc::clone(connection)),
            // To connect to a node that is silent would take as long again.
            Some((_, Some(StoreError::TimedOut))) => {
                Err(StoreError::unavailable(format_args!("Redis at {} is silent", self.address)))
            }
            Some((_, Some(refusal @ StoreError::Unavailable(_)))) => Err(refusal.clone()),
            _ => {
                let note_silence = |length| self.progress.note_silence(length);
                let connection = watch_for_silence(self.dial(), note_silence).await?;
                self.progress.note_reply();
                Ok(Arc::clone(self.connection.insert(connection)))
            }
        }
    }

    async fn dial(&self) -> Result<Arc<Connection>, StoreError> {
        Connection::open(&self.counters, &self.address, Arc::clone(&self.progress)).await
    }

    /// Turns jobs away until the node is back. Returns None if the node is no longer wanted.
    async fn outlast_outage(
        &self,
        backlog: &mut Backlog,
        error: StoreError,
    ) -> Option<Arc<Connection>> {
        let turn_away = async {
            while let Some(jobs) = backlog.take().await {
                jobs.into_iter().for_each(|job| job.fail(&error));
            }
        };
        let redial = async {
            loop {
                sleep(REDIAL_PAUSE).await;
                match self.dial().await {
                    Ok(connection) => return Some(connection),
                    Err(_) if self.counters.redis().is_primary(&self.address) => {}
                    Err(_) => return None,
                }
            }
        };
        tokio::select! {
            biased;
            () = turn_away => None,
            connection = redial => connection,
        }
    }
}
