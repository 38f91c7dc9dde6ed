//! Reads the same thing from all peers at once.

use futures_util::future::try_join_all;

use super::Peer;
use crate::storage::{Redis, StoreError};

/// One value for each peer, such as a connection to a part of its store.
pub struct PerPeer<T> {
    own: Option<Redis>,
    values: Vec<(Peer, T)>,
}

impl<T> PerPeer<T> {
    /// Makes the values for the peers of this region's Redis. The embedded store has none.
    pub fn new(own: Option<&Redis>, open: impl Fn(&Redis) -> T) -> Self {
        let peers = own.into_iter().flat_map(Redis::peers);
        let values = peers.map(|peer| (peer.clone(), open(&peer.redis))).collect();
        Self { own: own.cloned(), values }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Gives the values of all peers but the [missing](Redis::missing_regions) ones.
    pub fn heard(&self) -> Vec<(&Peer, &T)> {
        let now = self.own.as_ref().map_or(0, |own| own.time().now());
        self.values.iter().filter(|(peer, _)| peer.is_heard(now)).map(|(a, b)| (a, b)).collect()
    }

    /// Asks each peer that is heard. An error names the peer.
    pub async fn ask<'a, Answer, Asking>(
        &'a self,
        ask: impl Fn(&'a T) -> Asking,
    ) -> Result<Vec<Answer>, StoreError>
    where
        Asking: Future<Output = Result<Answer, StoreError>>,
    {
        let mut questions = Vec::new();
        for (peer, value) in self.heard() {
            let asking = ask(value);
            questions.push(async move { asking.await.map_err(|error| peer.blame(&error)) });
        }
        try_join_all(questions).await
    }
}

impl Peer {
    /// Makes an error say that it is from this peer.
    pub fn blame(&self, error: &StoreError) -> StoreError {
        StoreError::unavailable(format_args!("region {} does not answer: {error}", self.name))
    }
}
