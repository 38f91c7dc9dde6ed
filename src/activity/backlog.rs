//! What has yet to be added to the score boards. It outlasts an outage of the store.

use std::collections::BTreeMap;

use super::{Leaderboards, ScoreTable, Update};
use crate::{
    limit::Millis,
    storage::{StoreError, system_time},
};

/// For each board. Past it the lower scores are dropped, as the board itself would drop them.
const MAX_WAITING_ROWS: usize = 2_000;
/// A batch of about this size keeps Redis busy for a few milliseconds.
const ROWS_PER_BATCH: usize = 2_000;

struct Waiting {
    scores: ScoreTable<String>,
    keeps_highest: bool,
    expires: Millis,
}

#[derive(Default)]
pub struct Backlog {
    /// By board.
    waiting: BTreeMap<String, Waiting>,
    /// It stays as it is until the store has confirmed it, so that it counts once.
    batch: Vec<Update>,
    batches: u64,
}

impl Backlog {
    pub fn add(&mut self, Update { board, scores, keeps_highest, expires }: Update) {
        let empty = Waiting { scores: ScoreTable::new(MAX_WAITING_ROWS), keeps_highest, expires };
        let waiting = self.waiting.entry(board).or_insert(empty);
        waiting.expires = expires;
        for (row, score) in scores {
            waiting.scores.add(row, score, keeps_highest);
        }
    }

    pub async fn write(&mut self, leaderboards: &mut Leaderboards) -> Result<(), StoreError> {
        let now = system_time();
        self.waiting.retain(|_, waiting| waiting.expires > now);
        while !self.batch.is_empty() || self.fill_batch() {
            leaderboards.add(self.batches, &self.batch).await?;
            self.batch.clear();
        }
        Ok(())
    }

    /// False if nothing waits.
    fn fill_batch(&mut self) -> bool {
        let mut rows = 0;
        while rows < ROWS_PER_BATCH
            && let Some((board, Waiting { mut scores, keeps_highest, expires })) =
                self.waiting.pop_first()
        {
            rows += scores.len();
            let scores = scores.drain().collect();
            self.batch.push(Update { board, scores, keeps_highest, expires });
        }
        self.batches += 1;
        !self.batch.is_empty()
    }
}
