//! One worker's connection to one node: sends what is queued as pipelines of script runs, and
//! connects afresh when the connection is no longer to be trusted. While the node is down, calls
//! fail at once.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    Redis,
    dial::Address,
    link::{Link, Manner, watch_for_silence},
};
use crate::store::{
    Clock, StoreError,
    queue::{Backlog, Progress, Queue, queue},
};

/// A ping finds a connection that has closed before a call does, since a call is not resent.
const PING_WHEN_IDLE: Duration = Duration::from_millis(500);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

pub fn start(redis: Redis, address: Address, manner: Manner, clock: Clock) -> Queue {
    let (queue, backlog) = queue();
    let progress = Arc::clone(&backlog.1);
    tokio::spawn(Node { redis, address, manner, clock, progress, link: None }.serve(backlog));
    queue
}

struct Node {
    redis: Redis,
    address: Address,
    manner: Manner,
    clock: Clock,
    progress: Arc<Progress>,
    link: Option<Arc<Link>>,
}

impl Node {
    async fn serve(mut self, mut backlog: Backlog) {
        loop {
            if let Some(link) = &self.link {
                link.until_it_has_room().await;
            }
            let mut jobs = match timeout(PING_WHEN_IDLE, backlog.take()).await {
                Ok(Some(jobs)) => jobs,
                Ok(None) => return,
                // An idle node that has no link is left alone until a call needs it.
                Err(_idle) if self.link.is_none() => continue,
                Err(_idle) => Vec::new(),
            };
            match self.link().await {
                Ok(link) => {
                    backlog.dispatch(&mut jobs);
                    link.send(jobs, self.manner, &self.clock);
                }
                Err(error) => {
                    jobs.into_iter().for_each(|job| job.fail(&error));
                    self.link = self.outlast_outage(&mut backlog, error).await;
                    self.progress.note_reply();
                }
            }
        }
    }

    async fn link(&mut self) -> Result<Arc<Link>, StoreError> {
        match self.link.as_ref().map(|link| (link, link.fault())) {
            Some((link, None)) => Ok(Arc::clone(link)),
            // To connect to a node that is silent would take as long again.
            Some((_, Some(StoreError::TimedOut))) => {
                Err(StoreError::unavailable(format_args!("Redis at {} is silent", self.address)))
            }
            Some((_, Some(refusal @ StoreError::Unavailable(_)))) => Err(refusal.clone()),
            _ => {
                let note_silence = |length| self.progress.note_silence(length);
                let link = watch_for_silence(self.dial(), note_silence).await?;
                self.progress.note_reply();
                Ok(Arc::clone(self.link.insert(link)))
            }
        }
    }

    async fn dial(&self) -> Result<Arc<Link>, StoreError> {
        Link::open(&self.redis, &self.address, Arc::clone(&self.progress)).await
    }

    /// Turns jobs away until the node is back. None if it is no longer wanted.
    async fn outlast_outage(&self, backlog: &mut Backlog, error: StoreError) -> Option<Arc<Link>> {
        let turn_away = async {
            while let Some(jobs) = backlog.take().await {
                jobs.into_iter().for_each(|job| job.fail(&error));
            }
        };
        let redial = async {
            loop {
                sleep(REDIAL_PAUSE).await;
                match self.dial().await {
                    Ok(link) => return Some(link),
                    Err(_) if self.redis.is_primary(&self.address) => {}
                    Err(_) => return None,
                }
            }
        };
        tokio::select! {
            biased;
            () = turn_away => None,
            link = redial => link,
        }
    }
}
