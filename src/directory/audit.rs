//! Describes changes for the audit log.

use jiff::Timestamp;
use serde::Serialize;

use super::{DirectoryRecord, Facts, store::StoredAuditEntry};
use crate::policy::lowercase;

/// Says who makes a change, with which command, and why.
pub struct Author<'a> {
    pub who: &'a str,
    pub action: &'a str,
    pub reason: &'a str,
}

/// An entry of the audit log. As JSON, it is the stored format.
#[derive(Serialize)]
pub struct AuditEntry {
    pub at: Timestamp,
    who: String,
    action: String,
    pub subject: String,
    reason: String,
    pub before: Facts,
    pub after: Facts,
}

impl AuditEntry {
    /// An entry with this action is in every domain's log, and its facts may quote any domain.
    pub const RELOAD_FAILED: &str = "policy reload failed";

    /// Makes an entry that has no facts yet.
    pub fn new(author: &Author<'_>, subject: &str) -> Self {
        Self {
            at: Timestamp::now(),
            who: author.who.into(),
            action: author.action.into(),
            subject: subject.into(),
            reason: author.reason.into(),
            before: Facts::new(),
            after: Facts::new(),
        }
    }

    /// Makes an entry with the facts that differ between two versions of a record.
    pub(super) fn between(
        author: &Author<'_>,
        subject: &str,
        old: &DirectoryRecord,
        new: &DirectoryRecord,
    ) -> Self {
        let (mut before, mut after) = (old.facts(), new.facts());
        before.retain(|name, fact| {
            let is_unchanged = after.get(name) == Some(fact);
            if is_unchanged {
                after.remove(name);
            }
            !is_unchanged
        });
        after.extend(new.new_directions(old).chain(new.new_credits(old)));
        Self { before, after, ..Self::new(author, subject) }
    }

    pub(super) fn to_stored(&self, domain: &str) -> StoredAuditEntry {
        let text = serde_json::to_string(self).expect("text can be JSON");
        StoredAuditEntry { domain: lowercase(domain).into(), subject: self.subject.clone(), text }
    }
}
