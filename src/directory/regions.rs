//! Merges the other regions' directories into this one, and reads their audit logs.
//!
//! The replica that leads for a peer follows that peer's commits as it follows its own region's. It
//! writes a record only if the peer's has something later, so changes do not go round for ever.

use std::{cmp::Reverse, convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::sleep;

use super::{
    ChangeError, Directory, IndexEntry, POLL_EVERY,
    migration::MergedRecords,
    mirror::{Mirror, encode},
    stamps::Fields,
    store::{RecordWrite, RedisStore, StoreUpdates},
};
use crate::{
    policy::lowercase,
    storage::{Peer, StoreError},
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Gives the write that brings a record up to date with a peer's, if it needs one.
fn merge_record(mirror: &Mirror, domain: &str, theirs: &IndexEntry) -> Option<RecordWrite> {
    let (subject, now) = (&*theirs.subject, Timestamp::now());
    let own = mirror.index(domain).get(subject);
    let as_it_is = || encode(domain, subject, theirs.version, &theirs.record);
    let version = mirror.new_version().max(theirs.version + 1);
    let Some(own) = own else {
        let says_anything =
            theirs.record.has_credits() || Fields::default().take_later(&Fields::of(theirs, now));
        return says_anything.then(as_it_is);
    };
    if own.record.has_credits() {
        let both = own.record.with_credits_of_peer(&theirs.record);
        return (both != own.record).then(|| encode(domain, subject, version, &both));
    }
    let (mut fields, mut their_fields) = (Fields::of(&own, now), Fields::of(theirs, now));
    if !fields.take_later(&their_fields) {
        return None;
    }
    Some(match their_fields.take_later(&fields) || theirs.version <= own.version {
        true => encode(domain, subject, version, &fields.join(version)),
        false => as_it_is(),
    })
}

impl Directory {
    /// Merges each peer's changes whenever this replica has the lead.
    pub async fn follow_peers(&self, peers: &[Peer], is_wanted: impl Fn() -> bool) -> Infallible {
        let is_wanted = &is_wanted;
        let follow = move |peer| self.follow_peer(peer, is_wanted);
        join_all(peers.iter().map(|peer| peer.while_leading(move || follow(peer)))).await;
        std::future::pending().await
    }

    async fn follow_peer(&self, peer: &Peer, is_wanted: &impl Fn() -> bool) {
        let mut store = RedisStore::new(&peer.redis);
        loop {
            // A peer that has never been heard may be some other service's Redis.
            let result = match is_wanted() && peer.heard_at() > 0 {
                true => self.catch_up_with(peer, &mut store).await,
                false => Ok(()),
            };
            peer.progress.lock().directory_fault = result.as_ref().err().map(ToString::to_string);
            sleep(if result.is_ok() { POLL_EVERY } else { RETRY_PAUSE }).await;
        }
    }

    async fn catch_up_with(&self, peer: &Peer, store: &mut RedisStore) -> Result<(), ChangeError> {
        let mut head = peer.progress.lock().directory_head.clone();
        loop {
            let updates = match head {
                Some(head) => {
                    store.head = head;
                    store.poll().await?
                }
                None => StoreUpdates::Unknown,
            };
            match updates {
                StoreUpdates::Nothing => return Ok(()),
                StoreUpdates::Writes(writes) => self.merge_writes(writes).await?,
                StoreUpdates::Unknown => {
                    let mut cursor = Some(0);
                    while let Some(page) = cursor {
                        let records;
                        (records, cursor) = store.scan(page).await?;
                        self.merge_writes(records).await?;
                    }
                }
            }
            head = Some(store.head.clone());
            peer.progress.lock().directory_head.clone_from(&head);
        }
    }

    /// Each region deletes its own old removals, so a deletion is not passed on.
    async fn merge_writes(&self, writes: Vec<RecordWrite>) -> Result<(), ChangeError> {
        // A record's last version has all that its earlier ones had.
        let latest = writes.iter().rev().unique_by(|(name, _)| name);
        let entries = latest.filter_map(|(name, value)| {
            let (domain, subject) = name.split_once('\n')?;
            let (version, record) = serde_json::from_slice(value).ok()?;
            Some((domain, Arc::new(IndexEntry::new(subject, version, record))))
        });
        let by_domain = entries.into_group_map();
        for (domain, entries) in by_domain {
            let plan = |mirror: &Mirror, domain: &str, entries: &[Arc<IndexEntry>]| {
                let writes = entries.iter().filter_map(|it| merge_record(mirror, domain, it));
                (writes.collect(), MergedRecords::default())
            };
            self.merge_entries(domain, &entries, plan).await?;
        }
        Ok(())
    }

    /// Does what [`Self::audit`] does, with the entries of all regions that are heard.
    pub async fn audit_of_all_regions(
        &self,
        domain: &str,
        subject: Option<&str>,
        skip: u32,
        count: u32,
    ) -> Result<Vec<String>, StoreError> {
        #[derive(Deserialize)]
        struct Dated {
            at: Timestamp,
        }
        if self.peers.is_empty() {
            return self.audit(domain, subject, skip, count).await;
        }
        let (name, most) = (&*lowercase(domain), skip.saturating_add(count));
        let of_peers = self.peers.ask(|store| async move {
            store.lock().await.read_audit(name, subject, 0, most).await
        });
        let (mut logs, own) = tokio::try_join!(of_peers, self.audit(domain, subject, 0, most))?;
        logs.push(own);
        let age = |text: &String| Reverse(serde_json::from_str(text).ok().map(|Dated { at }| at));
        let all = logs.into_iter().flatten().unique().sorted_by_cached_key(age);
        Ok(all.skip(skip as usize).take(count as usize).collect())
    }
}
