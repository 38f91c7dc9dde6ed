//! Finds the blocks that a call meets.

use std::{fmt::Write, net::IpAddr, sync::Arc};

use arrayvec::ArrayString;
use jiff::Timestamp;

use super::{Block, Client, ClientNetwork, IndexEntry, TenantIndex, is_in_force, tier_subject};
use crate::policy::lowercase;

/// When a block ends, ordered from soonest to never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockEnd {
    At(Timestamp),
    Never,
}

impl Block {
    pub fn end(&self) -> BlockEnd {
        self.until.map_or(BlockEnd::Never, BlockEnd::At)
    }

    /// Says whether this is the block of that endpoint, or with None the block of all endpoints.
    pub fn is_on(&self, endpoint: Option<&str>) -> bool {
        self.endpoint.as_deref().map(lowercase) == endpoint.map(lowercase)
    }

    /// Says whether it refuses a call to these endpoints now.
    pub fn covers<'a>(&self, mut endpoints: impl Iterator<Item = &'a str>) -> bool {
        (self.is_on(None) || endpoints.any(|name| self.is_on(Some(name))))
            && is_in_force(self.until, Timestamp::now())
    }
}

impl TenantIndex {
    /// Lists the entries whose blocks apply to a call: those of its client, its tier and its
    /// addresses. An address is blocked whatever key or tenant its calls bring, as it is under
    /// `deny`.
    pub fn blocking(
        &self,
        client: Client<'_>,
        addresses: &[IpAddr],
        tier: Option<&str>,
    ) -> impl Iterator<Item = Arc<IndexEntry>> {
        let networks = addresses.iter().map(|&address| ClientNetwork::from(address));
        let others = networks.filter(move |&network| client != Client::Address(network));
        let of_addresses = others.map(|network| {
            let mut shown = ArrayString::<64>::new();
            write!(shown, "{network}").expect("an address is shorter than that");
            self.get(&shown)
        });
        let of_tier = tier.and_then(|tier| self.get(&tier_subject(tier)));
        [self.get(&client.shown()), of_tier].into_iter().chain(of_addresses).flatten()
    }

    /// Gives the end of the longest block that such a call meets on these endpoints.
    pub fn block<'a>(
        &self,
        client: Client<'_>,
        addresses: &[IpAddr],
        tier: Option<&str>,
        endpoints: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<BlockEnd> {
        let longest = |entry: Arc<IndexEntry>| {
            let blocks = entry.record.blocks.iter();
            blocks.filter(|block| block.covers(endpoints.clone())).map(Block::end).max()
        };
        self.blocking(client, addresses, tier).filter_map(longest).max()
    }
}
