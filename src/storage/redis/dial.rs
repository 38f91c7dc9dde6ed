//! Opens connections. Credentials stay in here: everything else knows a node by its address.

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisFuture, RedisResult, TlsCertificates,
    aio::{MultiplexedConnection, PubSub},
    io::{AsyncDNSResolver, tcp::TcpSettings},
};
use tokio::{io::DuplexStream, time::timeout};

use super::{RedisSettings, RedisSetupError};
use crate::{
    storage::StoreError,
    tls::{ClientFiles, ClientPem},
};

/// `host:port`, as a Cluster writes it in a redirect, or the path of a socket. Each call
/// clones one, and a copy spares the workers a reference count that they would all write to.
pub type Address = compact_str::CompactString;

const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Opens a stream to an address in place of the operating system, as a simulation does.
pub type Network = Arc<dyn Fn(&str) -> std::io::Result<DuplexStream> + Send + Sync>;

#[derive(Clone)]
pub struct Dialer {
    settings: ConnectionInfo,
    /// It is read for each connection, so that a changed password needs no restart.
    auth_file: Option<PathBuf>,
    tls: Option<ClientFiles>,
    any_host: bool,
    /// The host of the first URL. Managed services list their nodes by IP address, under a
    /// certificate for this name alone.
    seed_host: Option<String>,
    network: Option<Network>,
    /// How long a command waits for its answer.
    pub timeout: Duration,
}

impl Dialer {
    /// Makes a dialer, and also returns the address of each URL. The first URL's credentials serve
    /// for all nodes.
    pub fn new(flags: &RedisSettings) -> Result<(Self, Vec<Address>), RedisSetupError> {
        let urls = (1..).zip(&flags.redis).map(|(place, url)| {
            // The error names the URL by its place, because it may hold a password.
            parse_url(url.trim()).map_err(|cause| RedisSetupError::BadUrl { place, cause })
        });
        let urls: Vec<(ConnectionInfo, Address)> = urls.collect::<Result<_, _>>()?;
        let (first, first_address) =
            urls.first().ok_or(RedisSetupError::BadUrl { place: 1, cause: "is missing" })?;

        let files =
            ClientFiles::new(&flags.redis_tls_ca, &flags.redis_tls_cert, &flags.redis_tls_key);
        let is_tls = |info: &ConnectionInfo| matches!(info.addr(), ConnectionAddr::TcpTls { .. });
        let wants_tls = files != ClientFiles::default() || urls.iter().any(|(it, _)| is_tls(it));
        if let Some(index) = urls.iter().position(|(info, _)| wants_tls && !is_tls(info)) {
            let cause = "does not ask for TLS with rediss://, as another URL or a flag does";
            return Err(RedisSetupError::BadUrl { place: index + 1, cause });
        }
        files.read().map_err(RedisSetupError::Tls)?;

        let auth_file = flags.redis_auth_file.clone();
        auth_file.as_deref().map(read_login).transpose().map_err(RedisSetupError::AuthFile)?;
        let of_flag = flags.redis_auth.as_deref().filter(|_| auth_file.is_none());
        let login = with_login(first.redis_settings().clone(), of_flag);
        let dialer = Self {
            settings: first
                .clone()
                .set_redis_settings(login)
                .set_tcp_settings(TcpSettings::default().set_nodelay(true)),
            auth_file,
            tls: wants_tls.then_some(files),
            any_host: flags.redis_tls_any_host,
            seed_host: first_address.rsplit_once(':').map(|(host, _)| host.to_owned()),
            network: flags.network.clone(),
            timeout: flags.redis_timeout,
        };
        Ok((dialer, urls.into_iter().map(|(_, address)| address).collect()))
    }

    /// Returns the same dialer, except that it waits no longer than this for an answer.
    pub fn with_timeout_of_at_most(&self, timeout: Duration) -> Self {
        Self { timeout: self.timeout.min(timeout), ..self.clone() }
    }

    pub fn database(&self) -> i64 {
        self.settings.redis_settings().db()
    }

    /// Returns the same dialer with this login or none, and with no database.
    pub fn logging_in(&self, login: Option<&str>) -> Self {
        let login = with_login(RedisConnectionInfo::default(), login);
        let settings = self.settings.clone().set_redis_settings(login);
        Self { settings, auth_file: None, ..self.clone() }
    }

    pub async fn dial(&self, address: &str) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.connect_timeout()))
            .set_response_timeout(Some(self.timeout));
        if let Some(network) = &self.network {
            let login = self.settings.redis_settings();
            let opening = MultiplexedConnection::new_with_config(login, network(address)?, config);
            let opened = timeout(self.connect_timeout(), opening).await;
            let (connection, driver) = opened.map_err(std::io::Error::from)??;
            tokio::spawn(driver);
            return Ok(connection);
        }
        let client = self.client(address, None)?;
        let opened = client.get_multiplexed_async_connection_with_config(&config).await;
        let host = address.rsplit_once(':').map(|(host, _)| host);
        match (&opened, host, self.seed_host.as_deref()) {
            (Err(error), Some(host), Some(seed))
                if host != seed && error.to_string().contains("not valid for name") =>
            {
                let config = config.set_dns_resolver(FixedHost(host.to_owned()));
                let client = self.client(address, Some(seed))?;
                client.get_multiplexed_async_connection_with_config(&config).await
            }
            _ => opened,
        }
    }

    pub async fn subscribe(&self, address: &str, channels: &[&str]) -> RedisResult<PubSub> {
        let subscribe = async {
            let mut messages = self.client(address, None)?.get_async_pubsub().await?;
            messages.subscribe(channels).await.map(|()| messages)
        };
        timeout(self.connect_timeout(), subscribe).await.map_err(std::io::Error::from)?
    }

    fn connect_timeout(&self) -> Duration {
        self.timeout.max(MIN_CONNECT_TIMEOUT)
    }

    /// Makes the client for one address. With `tls_name`, the certificate must be for that name in
    /// place of the address's host.
    fn client(&self, address: &str, tls_name: Option<&str>) -> RedisResult<Client> {
        let of_file = self.auth_file.as_deref().map(read_login).transpose()?;
        let login = with_login(self.settings.redis_settings().clone(), of_file.as_deref());
        let settings = self.settings.clone().set_redis_settings(login);
        Client::open(settings.set_addr(self.resolve(address, tls_name)?))
    }

    fn resolve(&self, address: &str, tls_name: Option<&str>) -> RedisResult<ConnectionAddr> {
        if address.starts_with('/') {
            return Ok(ConnectionAddr::Unix(address.into()));
        }
        let (host, port) = address
            .rsplit_once(':')
            .and_then(|(host, port)| {
                Some((tls_name.unwrap_or(host).to_owned(), port.parse().ok()?))
            })
            .ok_or((ErrorKind::Parse, "a node's address has no port"))?;
        let Some(files) = &self.tls else { return Ok(ConnectionAddr::Tcp(host, port)) };

        let ClientPem { ca, identity } =
            files.read().map_err(|error| (ErrorKind::Io, "TLS", format!("{error:#}")))?;
        let client_tls =
            identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let bare = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
        let client = Client::build_with_tls(bare, TlsCertificates { client_tls, root_cert: ca })?;
        let mut address = client.get_connection_info().addr().clone();
        address.set_danger_accept_invalid_hostnames(self.any_host);
        Ok(address)
    }
}

/// Resolves any name as if it were this host.
struct FixedHost(String);

impl AsyncDNSResolver for FixedHost {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _name: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((&*self.0, port)).await?) as _) })
    }
}

/// Connections that stay open from one check of Redis to the next.
pub struct Connections {
    pub dialer: Dialer,
    open: Mutex<HashMap<Address, MultiplexedConnection>>,
}

impl Connections {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, open: Mutex::default() }
    }

    pub async fn to(&self, node: &Address) -> RedisResult<MultiplexedConnection> {
        if let Some(connection) = self.open.lock().get(node) {
            return Ok(connection.clone());
        }
        let connection = self.dialer.dial(node).await?;
        self.open.lock().insert(node.clone(), connection.clone());
        Ok(connection)
    }

    /// Makes the next connection to this node a new one, for which its name is looked up afresh.
    pub fn forget(&self, node: &Address) {
        self.open.lock().remove(node);
    }

    pub fn keep_only(&self, nodes: &[Address]) {
        self.open.lock().retain(|node, _| nodes.contains(node));
    }
}

fn parse_url(url: &str) -> Result<(ConnectionInfo, Address), &'static str> {
    const INVALID: &str = "is not valid";
    let url = if url.contains("://") { url.to_owned() } else { format!("redis://{url}") };
    // Otherwise the start of a password would be taken for the host, and logged.
    let login = url.rsplit_once('@').map_or("", |(login, _)| login);
    if login.contains(['#', '?']) || login.matches('/').count() > 2 {
        return Err(INVALID);
    }
    let info = url.into_connection_info().map_err(|_| INVALID)?;
    let address = match info.addr() {
        ConnectionAddr::Tcp(host, port)
        | ConnectionAddr::TcpTls { host, port, insecure: false, .. } => format!("{host}:{port}"),
        ConnectionAddr::Unix(path) => path.display().to_string(),
        _ => return Err("turns off the check of certificates, which Weir does not allow"),
    };
    Ok((info, address.into()))
}

fn read_login(file: &Path) -> std::io::Result<String> {
    Ok(std::fs::read_to_string(file)?.trim_matches(['\u{feff}', '\r', '\n']).to_owned())
}

/// Adds a login to the settings. It is `PASSWORD` or `USER:PASSWORD`.
fn with_login(settings: RedisConnectionInfo, login: Option<&str>) -> RedisConnectionInfo {
    let Some(login) = login else { return settings };
    match login.split_once(':') {
        None => settings.set_password(login),
        Some(("", password)) => settings.set_password(password),
        Some((user, password)) => settings.set_username(user).set_password(password),
    }
}

/// Makes an address of a host and port that the node `asked` has named. A Cluster node that does
/// not know its own host leaves it out, and means the one that was asked.
pub fn address_seen_from(asked: &str, host: &str, port: u16) -> Address {
    let asked_host = asked.rsplit_once(':').map_or(asked, |(host, _)| host);
    format!("{}:{port}", if host.is_empty() { asked_host } else { host }).into()
}

/// Gives the error for a command that may have run.
pub fn failure(address: &str, cause: &RedisError) -> StoreError {
    if cause.is_timeout() {
        StoreError::TimedOut
    } else {
        StoreError::failed(format_args!("Redis at {address}: {cause}"))
    }
}
