//! Who a call is counted for.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use crate::{policy::KeyHash, store::Key, telemetry::OTHER};

/// A longer name is shown as its start and a hash.
const MAX_SHOWN_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client<'a> {
    Tenant(&'a str),
    /// An API key that the policy does not know, where it counts those apart.
    Key(KeyHash),
    Address(Network),
    /// All the calls that say nothing of who makes them.
    Anonymous,
}

impl Client<'_> {
    pub fn key(&self, domain: &str) -> Key {
        match self {
            Self::Tenant(name) => Key::new([domain, "tenant", name]),
            Self::Key(hash) => Key::new([domain, "key", &hex::encode(hash.0)]),
            Self::Address(network) => Key::new([domain, "address", &network.to_string()]),
            Self::Anonymous => Key::new([domain, "anonymous"]),
        }
    }
}

/// Safe for a label or a log: it holds no API key, and no two clients look alike.
impl fmt::Display for Client<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tenant(name) if name.len() > MAX_SHOWN_BYTES => {
                let start: String = name.chars().take(32).collect();
                write!(f, "tenant:{start}…{}", KeyHash::of(name.as_bytes()).short())
            }
            Self::Tenant(name) if looks_like_another_client(name) => write!(f, "tenant:{name}"),
            Self::Tenant(name) => f.write_str(name),
            Self::Key(hash) => write!(f, "key:{}", hash.short()),
            Self::Address(network) => network.fmt(f),
            Self::Anonymous => f.write_str("anonymous"),
        }
    }
}

fn looks_like_another_client(name: &str) -> bool {
    [OTHER, "anonymous"].contains(&name)
        || ["key:", "tenant:"].iter().any(|prefix| name.starts_with(prefix))
        || name.trim_end_matches("/64").parse::<IpAddr>().is_ok()
}

/// An IPv4 address, or the /64 of an IPv6 one, since one subscriber holds all of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpAddr);

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, if self.0.is_ipv6() { "/64" } else { "" })
    }
}

/// With or without a port, brackets or a zone. IPv4 written the IPv6 way is IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let bare = text.trim_matches(['[', ']']).split('%').next()?;
    let address =
        bare.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip()));
    address.map(|address: IpAddr| address.to_canonical())
}
