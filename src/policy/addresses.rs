//! Sets of IP addresses.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::problem::Mistake;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    /// Sorted, and none overlaps another.
    networks: Vec<IpNet>,
}

impl Addresses {
    pub fn new(networks: Vec<IpNet>) -> Self {
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_unstable();
        Self { networks }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.networks.partition_point(|network| network.network() <= address);
        self.networks[..after].last().is_some_and(|network| network.contains(&address))
    }
}

/// An address, or a network in CIDR form.
pub fn parse_network(text: &str) -> Result<IpNet, Mistake> {
    let network =
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
            Mistake::new(
                format!("`{text}` is not an IP address or network"),
                "write it like `203.0.113.7`, `192.0.2.0/24` or `2001:db8::/32`",
            )
        })?;
    // A call's IPv4 address counts as IPv4 even when it is written the IPv6 way.
    Ok(match (network, network.addr().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) if mapped.prefix_len() >= 96 => {
            Ipv4Net::new_assert(address, mapped.prefix_len() - 96).into()
        }
        _ => network,
    })
}

/// As [`parse_network`], but a bare IPv6 address stands for its /64, all of which its holder has.
pub(super) fn parse_subscriber(text: &str) -> Result<IpNet, Mistake> {
    Ok(match parse_network(text)? {
        IpNet::V6(host) if !text.contains('/') => Ipv6Net::new_assert(host.addr(), 64).into(),
        network => network,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_and_mixed_networks_are_all_found() {
        let networks =
            ["10.0.0.0/8", "10.1.2.3", "2001:db8::/32", "::ffff:192.0.2.9", "198.51.100.77/24"];
        let set = Addresses::new(networks.map(|text| parse_network(text).unwrap()).into());
        for inside in ["10.200.0.1", "2001:db8:1::1", "192.0.2.9", "198.51.100.1"] {
            assert!(set.contains(inside.parse().unwrap()), "{inside}");
        }
        for outside in ["9.255.255.255", "11.0.0.0", "192.0.2.10", "::1", "2001:db9::"] {
            assert!(!set.contains(outside.parse().unwrap()), "{outside}");
        }
    }
}
