//! Moves the directory from one store to another, as from the data folder to Redis.

use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use super::{Book, ChangeError, Directory, RECORDS_PER_COMMIT, replica::encode};
use crate::store::{Commit, Note};

/// The one field of an audit entry that the store needs.
#[derive(Deserialize)]
struct OfSubject {
    subject: String,
}

impl Directory {
    /// How many records the other directory has in this domain, if this one knows none of them.
    pub fn lacks_all_of(&self, other: &Self, domain: &str) -> Option<usize> {
        let theirs = other.books.of(domain)?.entries(|entry| !entry.record.is_empty());
        let ours = self.books.of(domain).unwrap_or_default();
        let is_lacking = theirs.iter().all(|entry| ours.get(&entry.subject).is_none());
        Some(theirs.len()).filter(|&count| count > 0 && is_lacking)
    }

    /// Copies the other directory's records and audit log, and returns how many records it wrote.
    /// Where both have a record, the newer one stays.
    pub async fn copy_from(&self, other: &Self) -> Result<usize, ChangeError> {
        let books = other.books.by_domain.iter().map(|it| (it.key().clone(), Arc::clone(&it)));
        let (books, mut copied) = (books.collect_vec(), 0);
        for (domain, book) in &books {
            copied += self.copy_records(domain, book).await?;
        }
        for (domain, _) in &books {
            let mut source = other.replica.lock().await;
            let texts = source.ledger.notes(domain, None, (0, u32::MAX)).await?;
            let notes = texts.into_iter().rev().filter_map(|text| {
                let OfSubject { subject } = serde_json::from_str(&text).ok()?;
                Some(Note { domain: domain.to_string(), subject, text })
            });
            for notes in notes.collect_vec().chunks(RECORDS_PER_COMMIT) {
                self.replica.lock().await.commit(Vec::new(), notes).await?;
            }
        }
        Ok(copied)
    }

    async fn copy_records(&self, domain: &str, book: &Book) -> Result<usize, ChangeError> {
        let (mut replica, mut copied) = (self.replica.lock().await, 0);
        for entries in book.entries(|entry| !entry.record.is_empty()).chunks(RECORDS_PER_COMMIT) {
            copied += loop {
                replica.catch_up().await?;
                let ours = replica.book(domain);
                let newer = entries.iter().filter(|entry| {
                    ours.get(&entry.subject).is_none_or(|known| known.version < entry.version)
                });
                let writes = newer.map(|it| encode(domain, &it.subject, it.version, &it.record));
                let writes = writes.collect_vec();
                let count = writes.len();
                if count == 0 {
                    break 0;
                }
                match replica.commit(writes, &[]).await? {
                    Commit::Done => break count,
                    Commit::Unreplicated => return Err(ChangeError::Unreplicated),
                    Commit::Outdated => {}
                }
            };
        }
        Ok(copied)
    }
}
