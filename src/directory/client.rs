//! Defines the client that a call is counted for, and how clients and tiers are written as text.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use ipnet::IpNet;

use crate::{
    activity::refusals::ClientClass,
    policy::{KeyHash, Mistake, NetworkSize, check_name, lowercase, parse_network, unwrap_ipv4},
    storage::Key,
    telemetry::OTHER,
};

/// A longer name is shown as its start and a hash.
const MAX_SHOWN_BYTES: usize = 256;
/// The subject of a tier's record begins with this.
pub const TIER_PREFIX: &str = "tier:";

/// Gives the subject under which a tier's blocks are stored.
pub fn tier_subject(tier: &str) -> String {
    [TIER_PREFIX, &lowercase(tier.trim())].concat()
}

/// The one that a call is counted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Client<'a> {
    Tenant(&'a str),
    /// An API key that no tenant has, where the policy counts such keys apart. This holds only the
    /// start of its hash, so that it can be named as it is shown.
    Key([u8; 12]),
    Address(ClientNetwork),
    /// All the addresses of a wider network. No call has this client, but blocks and lists name it.
    Network(IpNet),
    /// All the calls that say nothing of who makes them.
    Anonymous,
}

impl<'a> Client<'a> {
    pub fn of_key(hash: KeyHash) -> Self {
        Self::Key(std::array::from_fn(|index| hash.0[index]))
    }

    /// Gives the client that stands for a network, which may be as small as one address.
    pub fn of_network(network: IpNet) -> Self {
        let address = Self::Address(ClientNetwork::of(network.addr()));
        if address.network() == Some(network) { address } else { Self::Network(network) }
    }

    pub fn class(&self) -> ClientClass {
        match self {
            Self::Tenant(_) => ClientClass::Tenant,
            Self::Network(_) => ClientClass::Network,
            Self::Key(_) | Self::Address(_) | Self::Anonymous => ClientClass::Stranger,
        }
    }

    /// Gives the addresses that the client stands for, if it goes by its addresses.
    pub fn network(&self) -> Option<IpNet> {
        match *self {
            Self::Address(ClientNetwork(address)) => {
                Some(IpNet::new_assert(address, if address.is_ipv4() { 32 } else { 64 }))
            }
            Self::Network(network) => Some(network),
            Self::Tenant(_) | Self::Key(_) | Self::Anonymous => None,
        }
    }

    /// Reads a client as it is shown. Any address of a network stands for that network.
    pub fn parse(shown: &'a str) -> Result<Self, Mistake> {
        let mut hash = [0; 12];
        match (shown.split_once(':'), parse_shown_address(shown)) {
            (_, Some(address)) if shown.ends_with("/64") => {
                Ok(Self::Address(ClientNetwork::of(address)))
            }
            (_, Some(address)) => Ok(Self::Address(address.into())),
            (Some(("key", digits)), _) if hex::decode_to_slice(digits, &mut hash).is_ok() => {
                Ok(Self::Key(hash))
            }
            (Some(("tenant", name)), _) => check_name(name).map(Self::Tenant),
            _ if shown == "anonymous" => Ok(Self::Anonymous),
            _ if shown == OTHER || !looks_like_another_client(shown) => {
                check_name(shown).map(Self::Tenant)
            }
            _ if shown.parse::<IpNet>().is_ok() => Self::parse_network(shown),
            _ => Err(Mistake::new(
                format!("`{shown}` does not name one client"),
                format!(
                    "write it as `weir top` does, or `tenant:{shown}` for a tenant of that name"
                ),
            )),
        }
    }

    fn parse_network(shown: &str) -> Result<Self, Mistake> {
        let network = Some(parse_network(shown)?.trunc()).filter(|&it| NetworkSize::is_usable(it));
        network.map(Self::of_network).ok_or_else(|| {
            Mistake::new(
                format!("the network `{shown}` is too wide, or is only a part of one client"),
                "write /8 to /32 for IPv4, or /16 to /64 for IPv6; the policy's `deny` takes any",
            )
        })
    }

    /// Gives the name of the tenant that is shown in this way.
    pub fn tenant_named(shown: &str) -> &str {
        shown.strip_prefix("tenant:").unwrap_or(shown)
    }

    /// Gives the key from which the keys of the client's counters are derived.
    pub fn key(&self, domain: &str) -> Key {
        match self {
            Self::Tenant(name) => Key::new([domain, "tenant", name]),
            Self::Key(hash) => Key::new([domain, "key", &hex::encode(hash)]),
            Self::Address(network) => Key::new([domain, "address", &network.to_string()]),
            Self::Network(network) => Key::new([domain, "network", &network.to_string()]),
            Self::Anonymous => Key::new([domain, "anonymous"]),
        }
    }

    /// Writes the client for a label or a log. The text holds no API key, and no two clients look
    /// alike.
    pub fn shown(&self) -> Cow<'a, str> {
        match *self {
            Self::Tenant(name) if name.len() > MAX_SHOWN_BYTES => {
                let start: String = name.chars().take(32).collect();
                format!("tenant:{start}…{}", KeyHash::of(name.as_bytes()).short()).into()
            }
            Self::Tenant(name) if looks_like_another_client(name) => {
                format!("tenant:{name}").into()
            }
            Self::Tenant(name) => name.into(),
            Self::Key(hash) => format!("key:{}", hex::encode(hash)).into(),
            Self::Address(network) => network.to_string().into(),
            Self::Network(network) => network.to_string().into(),
            Self::Anonymous => "anonymous".into(),
        }
    }
}

impl fmt::Display for Client<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown())
    }
}

fn parse_shown_address(shown: &str) -> Option<IpAddr> {
    parse_address(shown.trim_end_matches("/64"))
}

fn looks_like_another_client(name: &str) -> bool {
    [OTHER, "anonymous"].contains(&name)
        || ["key:", "tenant:", TIER_PREFIX].iter().any(|prefix| name.starts_with(prefix))
        || name.contains(['.', ':'])
            && (parse_shown_address(name).is_some() || name.parse::<IpNet>().is_ok())
}

/// An IPv4 address, or the /64 of an IPv6 one, since one subscriber holds all of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClientNetwork(IpAddr);

impl ClientNetwork {
    fn of(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(_) => address,
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        })
    }
}

/// An IPv6 address that carries an IPv4 one stands for that IPv4 host.
impl From<IpAddr> for ClientNetwork {
    fn from(address: IpAddr) -> Self {
        Self::of(unwrap_ipv4(address))
    }
}

impl From<ClientNetwork> for IpAddr {
    fn from(network: ClientNetwork) -> Self {
        network.0
    }
}

impl fmt::Display for ClientNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, if self.0.is_ipv6() { "/64" } else { "" })
    }
}

/// Reads an IP address, with or without a port, brackets or a zone. An IPv4 address that is written
/// the IPv6 way is read as IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let bare = text.trim_matches(['[', ']']).split('%').next()?;
    let address =
        bare.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip()));
    address.map(|address: IpAddr| address.to_canonical())
}
