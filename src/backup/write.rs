//! Reads every part of a store, and sends it out as a backup file, block by block.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tokio::{sync::mpsc, task::spawn_blocking};

use super::{
    Item, StoreParts,
    file::{BackupWriter, OpenBlock},
};
use crate::{directory::RecordCopy, policy::lowercase, storage::StoreError, usage::KeptDays};

/// A backup is given up if its reader takes no block for this long.
const READER_TIMEOUT: Duration = Duration::from_secs(60);
const USAGE_ROWS_PER_ITEM: usize = 1_000;

/// Gathers items into blocks, and sends each on when it is full.
struct BlockSender {
    block: OpenBlock,
    writer: BackupWriter,
    output: mpsc::Sender<Vec<u8>>,
}

impl BlockSender {
    async fn add(&mut self, item: Item) -> Result<(), StoreError> {
        self.block.push(&item);
        if self.block.is_full() { self.send_block().await } else { Ok(()) }
    }

    async fn add_all<T>(&mut self, all: Vec<T>, item: fn(T) -> Item) -> Result<(), StoreError> {
        for one in all {
            self.add(item(one)).await?;
        }
        Ok(())
    }

    async fn send_block(&mut self) -> Result<(), StoreError> {
        let block = std::mem::take(&mut self.block);
        let block = spawn_blocking(|| block.compress()).await.map_err(StoreError::failed)?;
        let sent = self.output.send_timeout(self.writer.add(&block), READER_TIMEOUT).await;
        sent.map_err(StoreError::failed)
    }
}

impl StoreParts {
    /// Sends a backup file to `output`. After a failure, the file has its cause and no end.
    /// `domains` and `kept_days` are the policy's.
    pub async fn write_backup(
        &self,
        domains: &[String],
        kept_days: &KeptDays,
        output: mpsc::Sender<Vec<u8>>,
    ) {
        let mut sender =
            BlockSender { block: OpenBlock::default(), writer: BackupWriter::new(), output };
        let written = self.write_items(domains, kept_days, &mut sender).await;
        if let Err(error) = &written {
            sender.block.push(&Item::Failure(error.to_string()));
        }
        if sender.send_block().await.is_ok() && written.is_ok() {
            let _ = sender.output.send_timeout(sender.writer.finish(), READER_TIMEOUT).await;
        }
    }

    /// A restore follows the same order. So it brings no counter before the marks of its
    /// thresholds, and no credit before what has been spent of it.
    async fn write_items(
        &self,
        domains: &[String],
        kept_days: &KeptDays,
        sender: &mut BlockSender,
    ) -> Result<(), StoreError> {
        self.check_is_whole()?;
        sender.add(Item::Start { made: Timestamp::now() }).await?;
        self.write_webhooks(sender).await?;
        let mut counters = self.counters.scan()?;
        while let Some(page) = counters.next_page().await? {
            sender.add_all(page, Item::Counters).await?;
        }
        self.write_directory(domains, sender).await?;
        self.write_usage(kept_days, sender).await?;
        let mut boards = self.activity.scan_boards().await;
        while let Some(page) = boards.next_page().await? {
            sender.add_all(page, Item::Board).await?;
        }
        self.check_is_whole()
    }

    async fn write_webhooks(&self, sender: &mut BlockSender) -> Result<(), StoreError> {
        let mut topics = self.outbox.scan_topics();
        while let Some(page) = topics.next_page().await? {
            sender.add_all(page, Item::Topic).await?;
        }
        sender.add_all(self.outbox.another().waiting().await?, Item::Webhook).await
    }

    async fn write_directory(
        &self,
        domains: &[String],
        sender: &mut BlockSender,
    ) -> Result<(), StoreError> {
        self.directory.catch_up().await?;
        let mut domains = domains.iter().map(|name| lowercase(name).into_owned()).collect_vec();
        for (domain, index) in self.directory.indexes.all() {
            for entry in index.entries(|_| true) {
                sender.add(Item::Record(RecordCopy::of(&domain, &entry))).await?;
            }
            domains.push(domain.into());
        }
        for domain in domains.into_iter().unique() {
            for text in self.directory.whole_audit_log(&domain).await? {
                sender.add(Item::AuditEntry { domain: domain.clone(), text }).await?;
            }
        }
        Ok(())
    }

    async fn write_usage(
        &self,
        kept_days: &KeptDays,
        sender: &mut BlockSender,
    ) -> Result<(), StoreError> {
        self.usage.catch_up(None, kept_days).await?;
        for piece in self.usage.store.pieces(None).await? {
            let rows = self.usage.store.read(std::slice::from_ref(&piece)).await?.concat();
            for rows in rows.chunks(USAGE_ROWS_PER_ITEM) {
                let (domain, day) = (piece.domain.to_string(), piece.day);
                sender.add(Item::UsageRows { domain, day, rows: rows.to_vec() }).await?;
            }
        }
        Ok(())
    }
}
