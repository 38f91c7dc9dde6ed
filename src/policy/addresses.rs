//! Sets of IP addresses.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::problem::Mistake;

/// A set of IP addresses, held as networks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    /// The networks are sorted, and none overlaps another.
    networks: Vec<IpNet>,
}

impl Addresses {
    pub fn new(networks: Vec<IpNet>) -> Self {
        let mut networks = IpNet::aggregate(&networks);
        networks.sort_unstable();
        Self { networks }
    }

    pub fn networks(&self) -> &[IpNet] {
        &self.networks
    }

    /// An IPv6 address that carries an IPv4 one is in the set if either of the two is.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.covers(address.into()) || address.is_ipv6() && self.covers(unwrap_ipv4(address).into())
    }

    /// Says whether all of a network is in the set.
    pub fn covers(&self, network: IpNet) -> bool {
        let after = self.networks.partition_point(|own| own.network() <= network.addr());
        self.networks[..after].last().is_some_and(|own| own.contains(&network))
    }
}

/// Gives the IPv4 host behind a translator or a tunnel, or else the address itself. Such hosts must
/// not count as their /64, which they either share with all the others or have thousands of.
pub fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(wrapped) = address else { return address };
    let join = |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match wrapped.segments() {
        // NAT64 uses its well-known prefix (RFC 6052) or a /96 for local use (RFC 8215).
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => join(high, low).into(),
        [0x64, 0xff9b, 1, _, 0, 0, high, low] if high > 0 => join(high, low).into(),
        // These addresses are mapped (RFC 4291) or translated (RFC 2765).
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => {
            join(high, low).into()
        }
        // 6to4 puts the address after its prefix (RFC 3056).
        [0x2002, high, low, ..] => join(high, low).into(),
        // Teredo inverts the bits (RFC 4380).
        [0x2001, 0, .., high, low] => join(!high, !low).into(),
        _ => address,
    }
}

/// Reads an address, or a network in CIDR form.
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

/// Reads as [`parse_network`] does, but a bare IPv6 address stands for its whole client: its /64,
/// or the IPv4 address that it carries.
pub(super) fn parse_subscriber(text: &str) -> Result<IpNet, Mistake> {
    Ok(match parse_network(text)? {
        IpNet::V6(host) if !text.contains('/') => match unwrap_ipv4(host.addr().into()) {
            IpAddr::V6(host) => Ipv6Net::new_assert(host, 64).into(),
            carried => carried.into(),
        },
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
