//! Opens connections. Credentials stay in here: everything else knows a node by its address.

use std::{sync::Arc, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisResult, aio::MultiplexedConnection, io::tcp::TcpSettings,
};

use super::RedisSetupError;

/// `host:port`, as a Cluster writes it in a redirect.
pub type Address = Arc<str>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Dialer {
    settings: ConnectionInfo,
    /// For an answer.
    pub timeout: Duration,
}

impl Dialer {
    /// Also returns the address of each URL. The first one's credentials serve for all nodes.
    pub fn from_urls(
        urls: &[String],
        timeout: Duration,
    ) -> Result<(Self, Vec<Address>), RedisSetupError> {
        let mut settings = None;
        let mut addresses = Vec::new();
        for (index, url) in urls.iter().enumerate() {
            // Named by its place, because it may hold a password.
            let mistake = |cause| RedisSetupError::BadUrl { place: index + 1, cause };
            let url = match url.trim().split_once("://") {
                None => format!("redis://{}", url.trim()),
                Some((scheme, _)) if scheme.eq_ignore_ascii_case("rediss") => {
                    return Err(mistake("asks for TLS, which this version does not support"));
                }
                Some(_) => url.trim().to_owned(),
            };
            // Otherwise the start of a password would be taken for the host, and logged.
            if url.rsplit_once('@').is_some_and(|(login, _)| {
                login.contains(['#', '?']) || login.matches('/').count() > 2
            }) {
                return Err(mistake("is not valid"));
            }
            let info = url.into_connection_info().map_err(|_| mistake("is not valid"))?;
            let ConnectionAddr::Tcp(host, port) = info.addr() else {
                return Err(mistake("is not a TCP address"));
            };
            addresses.push(format!("{host}:{port}").into());
            settings.get_or_insert(info);
        }
        let settings = settings
            .ok_or(RedisSetupError::BadUrl { place: 1, cause: "is missing" })?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        Ok((Self { settings, timeout }, addresses))
    }

    pub async fn dial(&self, address: &str) -> RedisResult<MultiplexedConnection> {
        let (host, port) = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)))
            .ok_or((ErrorKind::Parse, "a node's address has no port"))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(self.timeout));
        Client::open(self.settings.clone().set_addr(ConnectionAddr::Tcp(host, port)))?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }
}

/// A Cluster node that does not know its own host leaves it out, meaning the one that was asked.
pub fn address_seen_from(asked: &str, host: &str, port: u16) -> Address {
    let asked_host = asked.rsplit_once(':').map_or(asked, |(host, _)| host);
    format!("{}:{port}", if host.is_empty() { asked_host } else { host }).into()
}
