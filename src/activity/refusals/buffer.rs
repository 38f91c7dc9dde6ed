//! Holds one worker's refusals of the last second, in bounded memory.

use std::{
    fmt::Display,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{ClientClass, RefusalDetails, RefusalEntry};

/// A buffer has room for this many groups of each class, and for twice as many described calls.
const MAX_GROUPS: [usize; 3] = [1_024, 128, 32];
/// A group may describe one call for each so many that there is room left for. So floods leave room
/// for the calls of a client that is refused only a few times.
const ROOM_PER_CALL: usize = 16;

/// Says whose call was refused, and by what.
#[derive(Hash)]
pub struct RefusalTopic<'a, Client> {
    pub domain: &'a Arc<str>,
    pub class: ClientClass,
    pub client: Client,
    pub limit: &'a str,
    pub endpoint: Option<&'a str>,
}

/// The refusals of one topic within one hour of the clock.
pub struct RefusalGroup {
    pub domain: Arc<str>,
    pub class: ClientClass,
    /// This is None for the calls of all the clients that there was no room for.
    pub client: Option<String>,
    /// This has the time of the first call, and the number of all of them.
    pub sum: RefusalEntry,
    /// These are the first of the calls.
    pub described: Vec<RefusalEntry>,
}

/// Numbers the hour of the clock that a time lies in.
pub fn hour_of(at: Timestamp) -> u64 {
    at.as_second() as u64 / 3_600
}

/// The groups of each class of client.
#[derive(Default)]
pub struct RefusalBuffer([ClassBuffer; 3]);

#[derive(Default)]
struct ClassBuffer {
    /// A group is found by a hash, so that counting a call allocates nothing.
    groups: HashMap<u64, RefusalGroup>,
    described: usize,
}

impl RefusalBuffer {
    pub fn add(
        &mut self,
        topic: RefusalTopic<'_, impl Hash + Display>,
        at: Timestamp,
        describe: impl FnOnce() -> RefusalDetails,
    ) {
        let RefusalTopic { domain, class, limit, endpoint, .. } = topic;
        let ClassBuffer { groups, described } = &mut self.0[class as usize];
        let max_groups = MAX_GROUPS[class as usize];
        let own = groups.hasher().hash_one((&topic, hour_of(at)));
        let has_room = groups.len() < max_groups || groups.contains_key(&own);
        let name = if has_room { own } else { groups.hasher().hash_one((domain, hour_of(at))) };
        let entry = |calls, details| RefusalEntry {
            at,
            until: None,
            calls,
            limit: limit.into(),
            endpoint: endpoint.map(Into::into),
            details,
        };
        let group = groups.entry(name).or_insert_with(|| RefusalGroup {
            domain: Arc::clone(domain),
            class,
            client: has_room.then(|| topic.client.to_string()),
            sum: entry(0, RefusalDetails::default()),
            described: Vec::new(),
        });
        group.sum.calls += 1;
        let room = (2 * max_groups).saturating_sub(*described);
        if has_room && group.described.len() * ROOM_PER_CALL <= room {
            group.described.push(entry(1, describe()));
            *described += 1;
        }
    }

    pub fn into_groups(self) -> impl Iterator<Item = RefusalGroup> {
        self.0.into_iter().flat_map(|class| class.groups.into_values())
    }
}
