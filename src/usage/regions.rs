//! Reads the other regions' histories. Each region keeps the usage of the calls that it has decided.

use futures_util::future::try_join_all;

use super::{
    KeptDays, Totals, TotalsError, UsageHistory, UsageQuery, UsageStore, fold::fold,
    store::Partition,
};
use crate::storage::{Peer, StoreError};

/// The history of one peer.
pub struct PeerHistory<'a> {
    peer: &'a Peer,
    store: &'a UsageStore,
}

impl UsageHistory {
    /// Gives the histories of the peers that are heard, and the names of the others.
    pub fn peers(&self) -> (Vec<PeerHistory<'_>>, Vec<String>) {
        let heard = self.peers.heard();
        let all = self.redis.iter().flat_map(|redis| redis.peers());
        let missing = all.filter(|peer| heard.iter().all(|(it, _)| it.name != peer.name));
        let missing = missing.map(|peer| peer.name.to_string()).collect();
        (heard.into_iter().map(|(peer, store)| PeerHistory { peer, store }).collect(), missing)
    }
}

impl PeerHistory<'_> {
    /// Folds what the peer's replicas have delivered of one tenant's usage, or of all.
    pub async fn catch_up(&self, tenant: Option<&str>, days: &KeptDays) -> Result<(), StoreError> {
        let mut folds = Vec::new();
        for partition in Partition::all_of(tenant) {
            folds.push(async move {
                fold(&mut *self.store.partition(partition).await, partition, days).await
            });
        }
        try_join_all(folds).await.map(drop).map_err(|error| self.peer.blame(&error))
    }

    pub async fn add_to(
        &self,
        totals: Totals,
        query: &UsageQuery<'_>,
    ) -> Result<Totals, TotalsError> {
        query.add_to(totals, self.store).await.map_err(|error| match error {
            TotalsError::Store(error) => self.peer.blame(&error).into(),
            error => error,
        })
    }
}
