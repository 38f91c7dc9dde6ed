//! Reads the streams that the peers write for this region, and notes how far each has been heard.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::stream::{Page, Stream};
use crate::{
    counters::redis::Router,
    limit::Millis,
    storage::{Peer, StoreError, redis::CUT_OFF_AFTER},
};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A read asks for about this much, going by the size of the last entries.
const PAGE_BYTES: usize = 1 << 20;
const MIN_PAGE_ENTRIES: usize = 64;
const MAX_PAGE_ENTRIES: usize = 2_048;
/// After a partition, the peer's replicas take this long to append what they have held back.
const CATCH_UP_TIME: Millis = 1_500;

impl Router {
    /// Applies the peers' charges whenever this replica has the lead, until `stop` ends.
    pub async fn follow_peers(&self, stop: impl Future) {
        let peers = self.redis().peers();
        if peers.is_empty() {
            return;
        }
        let follow = peers.iter().map(|peer| peer.while_leading(|| self.follow(peer)));
        tokio::select! {
            biased;
            () = self.redis().share_lead(stop) => {}
            _ = join_all(follow) => {}
        }
    }

    async fn follow(&self, peer: &Peer) {
        loop {
            let Err(error) = self.follow_until_failure(peer).await;
            peer.progress.lock().fault = Some(error.to_string());
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn follow_until_failure(&self, peer: &Peer) -> Result<Infallible, StoreError> {
        let mut stream = Stream::from_peer(self.redis(), peer);
        let (mut count, mut caught_up_at) = (MIN_PAGE_ENTRIES, None);
        loop {
            let cursor = peer.progress.lock().cursor;
            let Page { entries, bytes } = stream.read(cursor, count).await?;
            let (read, oldest) = (entries.len(), entries.first().map(|entry| entry.id.0));
            let newest = entries.last().map(|entry| entry.id);
            self.apply_entries(peer, entries).await?;

            let (now, progress) = (self.redis().time().now(), &mut *peer.progress.lock());
            progress.cursor = newest.unwrap_or(cursor);
            (progress.lag, progress.fault) = (oldest.map_or(0, |at| now.saturating_sub(at)), None);
            if read == count && now > progress.cursor.0 + CUT_OFF_AFTER {
                caught_up_at = None;
            } else if progress.heard_at == 0
                || now <= progress.heard_at + CUT_OFF_AFTER
                || now >= *caught_up_at.get_or_insert(now) + CATCH_UP_TIME
            {
                (progress.heard_at, caught_up_at) = (now, None);
            }
            if let Some(fitting) = (PAGE_BYTES * read).checked_div(bytes) {
                count = fitting.clamp(MIN_PAGE_ENTRIES, MAX_PAGE_ENTRIES);
            }
        }
    }
}
