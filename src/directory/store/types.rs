//! Defines what both kinds of store take and give, and the bounds that they share.

/// A domain's audit log keeps this many entries, and drops older ones.
pub const MAX_AUDIT_ENTRIES: usize = 100_000;
/// In any store, this many of a subject's latest audit entries can be read by that subject.
pub const INDEXED_AUDIT_ENTRIES: usize = 100;
pub(super) const RECORDS_PER_PAGE: usize = 2_000;

/// A record's name and value. An empty value deletes it.
pub type RecordWrite = (String, Vec<u8>);

/// An entry of the audit log as JSON, with the names by which it is found.
#[derive(Clone)]
pub struct StoredAuditEntry {
    pub domain: String,
    pub subject: String,
    pub text: String,
}

/// What has happened in the store since this replica last looked.
pub enum StoreUpdates {
    Nothing,
    /// These records were written, and more writes may follow.
    Writes(Vec<RecordWrite>),
    /// Only a scan can tell what has happened, and the store may have lost records.
    Unknown,
}

/// How an attempt to write has ended.
pub enum Commit {
    Done,
    /// Nothing was written, because the store has changes that this replica has not read.
    Outdated,
    /// It was written, but only Redis's primary is known to have it.
    Unreplicated,
}
