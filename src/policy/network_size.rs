//! The size of the networks that a limit with `per: [remote_address/24]` counts by.

use std::{fmt, net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;

use super::{Mistake, attribute::REMOTE_ADDRESS, unwrap_ipv4};

/// A network is no smaller than one client. One that is wider than these is most likely a slip.
const IPV4_PREFIXES: RangeInclusive<u8> = 8..=32;
const IPV6_PREFIXES: RangeInclusive<u8> = 16..=64;
/// A site usually holds this much of IPv6.
const DEFAULT_IPV6_PREFIX: u8 = 48;

/// The length of a network's prefix in each family of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkSize {
    ipv4: u8,
    ipv6: u8,
}

impl NetworkSize {
    /// One anonymous client holds this much.
    pub(super) const OF_CLIENT: Self = Self { ipv4: 32, ipv6: 64 };

    /// Gives the size in a name that a rule has under `per`, or None for any other attribute.
    pub fn of(name: &str) -> Option<Self> {
        Self::from_prefixes(name.strip_prefix(REMOTE_ADDRESS)?.strip_prefix('/')?)
    }

    /// Reads what follows `remote_address/`, such as `24` or `24/56`.
    pub(super) fn parse(prefixes: &str) -> Result<Self, Mistake> {
        Self::from_prefixes(prefixes).ok_or_else(|| {
            Mistake::new(
                format!("`/{prefixes}` is not a size of network that Weir counts by"),
                "write /8 to /32 for IPv4, and then if you like /16 to /64 for IPv6, as in \
                 `remote_address/24/56`",
            )
        })
    }

    fn from_prefixes(prefixes: &str) -> Option<Self> {
        let (ipv4, ipv6) = match prefixes.split_once('/') {
            Some((ipv4, ipv6)) => (ipv4, ipv6.trim().parse().ok()?),
            None => (prefixes, DEFAULT_IPV6_PREFIX),
        };
        let ipv4 = ipv4.trim().parse().ok()?;
        (IPV4_PREFIXES.contains(&ipv4) && IPV6_PREFIXES.contains(&ipv6))
            .then_some(Self { ipv4, ipv6 })
    }

    /// Says whether a limit could count by networks as large as this one.
    pub fn is_usable(network: IpNet) -> bool {
        let prefixes = if network.addr().is_ipv4() { IPV4_PREFIXES } else { IPV6_PREFIXES };
        prefixes.contains(&network.prefix_len())
    }

    /// Gives the network that an address lies in. An IPv6 address that carries an IPv4 one lies in
    /// the network of that.
    pub fn around(self, address: IpAddr) -> IpNet {
        let address = unwrap_ipv4(address);
        IpNet::new_assert(address, if address.is_ipv4() { self.ipv4 } else { self.ipv6 }).trunc()
    }

    pub fn is_size_of(self, network: IpNet) -> bool {
        self.around(network.addr()) == network
    }

    /// Writes the name that a rule has under `per`. It is part of each counter's key, so one size
    /// has only one spelling.
    pub(super) fn name(self) -> String {
        match self.ipv6 {
            DEFAULT_IPV6_PREFIX => format!("{REMOTE_ADDRESS}/{}", self.ipv4),
            ipv6 => format!("{REMOTE_ADDRESS}/{}/{ipv6}", self.ipv4),
        }
    }
}

impl fmt::Display for NetworkSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{} network (/{} in IPv6)", self.ipv4, self.ipv6)
    }
}
