//! Hands the items of a backup to the parts of a store, each of which merges them into its own.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Item, StoreParts};
use crate::{
    activity::BoardCopy,
    counters::StoredCounters,
    directory::{AuditEntry, Author, ChangeError, MergedRecords, RecordCopy},
    policy::Domain,
    usage::{Day, UsageRow},
    webhooks::{Message, NotifiedTopic},
};

/// The items of one block, by the part of the store that takes them.
#[derive(Default)]
struct SortedItems {
    made: Option<Timestamp>,
    topics: Vec<NotifiedTopic>,
    webhooks: Vec<Message>,
    counters: Vec<StoredCounters>,
    records: Vec<RecordCopy>,
    audit_logs: BTreeMap<String, Vec<String>>,
    usage: BTreeMap<(String, Day), Vec<UsageRow>>,
    boards: Vec<BoardCopy>,
}

impl SortedItems {
    fn add(&mut self, item: Item) {
        match item {
            Item::Start { made } => self.made = Some(made),
            Item::Failure(_) => {}
            Item::Topic(topic) => self.topics.push(topic),
            Item::Webhook(webhook) => self.webhooks.push(webhook),
            Item::Counters(counters) => self.counters.push(counters),
            Item::Record(record) => self.records.push(record),
            Item::AuditEntry { domain, text } => {
                self.audit_logs.entry(domain).or_default().push(text);
            }
            Item::UsageRows { domain, day, rows } => {
                self.usage.entry((domain, day)).or_default().extend(rows);
            }
            Item::Board(board) => self.boards.push(board),
        }
    }
}

impl StoreParts {
    /// Merges the items of one block into the store. The start of a backup is noted in the audit
    /// log of each of these `domains`.
    pub async fn restore(
        &self,
        items: Vec<Item>,
        author: &Author<'_>,
        domains: &[&Domain],
    ) -> Result<MergedRecords, ChangeError> {
        self.check_is_whole()?;
        let mut sorted = SortedItems::default();
        items.into_iter().for_each(|item| sorted.add(item));
        if let Some(made) = sorted.made {
            let mut entry = AuditEntry::new(author, "");
            entry.after.insert("backup made at".into(), format!("{made:.0}"));
            for domain in domains {
                self.directory.log(domain, &entry).await?;
            }
        }
        self.outbox.another().merge(sorted.topics, sorted.webhooks).await?;
        self.counters.merge(sorted.counters).await?;
        let records = self.directory.merge_copies(&sorted.records).await?;
        for (domain, texts) in sorted.audit_logs {
            self.directory.merge_audit_log(&domain, texts).await?;
        }
        for ((domain, day), rows) in sorted.usage {
            self.usage.store.write(&domain, day, rows).await?;
        }
        self.activity.merge_boards(sorted.boards).await?;
        self.check_is_whole()?;
        Ok(records)
    }
}
