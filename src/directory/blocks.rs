//! Finds the blocks that a call meets.

use std::{
    fmt::{Display, Write},
    iter,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arrayvec::ArrayString;
use ipnet::IpNet;
use itertools::Itertools;
use jiff::Timestamp;

use super::{Block, Client, ClientNetwork, IndexEntry, TenantIndex, is_in_force, tier_subject};
use crate::policy::{lowercase, unwrap_ipv4};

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

/// The sizes of the networks that have had a block. A call looks up one network of each size, so
/// its cost does not grow with the number of blocks.
#[derive(Default)]
pub(super) struct BlockedSizes {
    /// For IPv4 and for IPv6, bit N stands for a prefix of length N.
    prefixes: [AtomicU64; 2],
}

impl BlockedSizes {
    /// Notes a subject that has a block.
    pub(super) fn note(&self, subject: &str) {
        if let Ok(Client::Network(network)) = Client::parse(subject) {
            self.of_family(network).fetch_or(1 << network.prefix_len(), Relaxed);
        }
    }

    fn of_family(&self, network: IpNet) -> &AtomicU64 {
        &self.prefixes[usize::from(network.addr().is_ipv6())]
    }

    /// Lists the networks of these sizes that are wider than this one, and hold it.
    fn around(&self, network: IpNet) -> impl Iterator<Item = IpNet> {
        let mut left = self.of_family(network).load(Relaxed);
        iter::from_fn(move || {
            let prefix = left.trailing_zeros() as u8;
            left &= left.checked_sub(1)?;
            (prefix < network.prefix_len())
                .then(|| IpNet::new_assert(network.addr(), prefix).trunc())
        })
    }
}

impl TenantIndex {
    fn of_network(&self, network: impl Display) -> Option<Arc<IndexEntry>> {
        let mut shown = ArrayString::<64>::new();
        write!(shown, "{network}").expect("a network is shorter than that");
        self.get(&shown)
    }

    /// Lists the entries of the wider networks that hold this one, and may have a block.
    pub fn blocking_around(&self, network: IpNet) -> impl Iterator<Item = Arc<IndexEntry>> {
        self.blocked_sizes.around(network).filter_map(|wider| self.of_network(wider))
    }

    /// Lists the entries whose blocks apply to a call: those of its client, its tier, its addresses
    /// and their networks. An address is blocked whatever key or tenant its calls bring, as it is
    /// under `deny`.
    pub fn blocking(
        &self,
        client: Client<'_>,
        addresses: &[IpAddr],
        tier: Option<&str>,
    ) -> impl Iterator<Item = Arc<IndexEntry>> {
        let networks = addresses.iter().map(|&address| ClientNetwork::from(address));
        let others = networks.filter(move |&network| client != Client::Address(network));
        let of_addresses = others.map(|network| self.of_network(network));
        let of_tier = tier.and_then(|tier| self.get(&tier_subject(tier)));
        let hosts = addresses.iter().flat_map(|&address| [address, unwrap_ipv4(address)]).dedup();
        let places =
            hosts.map(IpNet::from).chain(client.network().filter(|_| addresses.is_empty()));
        let of_networks = places.flat_map(|place| self.blocking_around(place));
        [self.get(&client.shown()), of_tier]
            .into_iter()
            .chain(of_addresses)
            .flatten()
            .chain(of_networks)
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
