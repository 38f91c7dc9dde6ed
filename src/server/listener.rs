//! Accepts connections on a TCP port or a Unix socket.

use std::{
    convert::Infallible,
    fmt, io,
    net::{SocketAddr, ToSocketAddrs},
    os::unix::{self, fs::FileTypeExt},
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures_util::future::join;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use crate::{telemetry::logs::Throttle, tls::Acceptor};

/// A port takes this many connections. Past that, silent ones are closed to make room, or else the
/// new one is.
const MAX_CONNECTIONS: u64 = 10_000;
/// Connections leave this many files for Redis, the data folder and the policy.
const SPARE_FILES: u64 = 128;
/// A connection that sends nothing for this long after it opens is closed.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(30);
/// Where room is short, it is closed after this long.
const CROWDED_FIRST_BYTE_TIMEOUT: Duration = Duration::from_millis(250);
const ACCEPT_BACKLOG: u32 = 4096;
/// A port waits this long after a failure to accept, as when no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Lets the process open as many files as the system allows. The usual default is 1,024.
pub fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Where this fails, the bound on connections follows the limit as it is.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// One port may take half of the files, so that a flood of connections leaves the others some.
fn max_connections() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (files.saturating_sub(SPARE_FILES) / 2).clamp(1, MAX_CONNECTIONS) as usize
}

/// Where a port listens.
#[derive(Clone)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.into()));
        }
        let first = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        first.map(Self::Tcp).ok_or(
            "write HOST:PORT, like 127.0.0.1:8081, or 0.0.0.0:8081 to let other machines in, or unix:PATH",
        )
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

enum Transport<Tcp, Unix> {
    Tcp(Tcp),
    Unix(Unix),
}

/// A port that is open.
pub struct Listener {
    socket: Transport<TcpListener, UnixListener>,
    pub tls: Option<Acceptor>,
    /// The address has the port that the system chose, if it was asked to choose.
    pub address: ListenAddress,
}

impl Listener {
    /// Opens a port. `flag` is the one that an error tells the user to change.
    pub fn bind(
        address: &ListenAddress,
        flag: &str,
        tls: Option<Acceptor>,
    ) -> anyhow::Result<Self> {
        let bound = match address {
            ListenAddress::Tcp(address) => listen_on_port(*address).and_then(|socket| {
                Ok((ListenAddress::Tcp(socket.local_addr()?), Transport::Tcp(socket)))
            }),
            ListenAddress::Unix(path) => {
                listen_on_path(path).map(|socket| (address.clone(), Transport::Unix(socket)))
            }
        };
        let (address, socket) = bound.with_context(|| {
            format!("cannot listen on {address}; choose another address with --{flag}")
        })?;
        Ok(Self { socket, tls, address })
    }

    /// Accepts connections for good, and gives each to `hand_over`.
    pub async fn accept(self, mut hand_over: impl FnMut(Accepted)) -> Infallible {
        static WARNING: Throttle = Throttle::new();
        let (max_open, crowded) = (max_connections(), Arc::<Notify>::default());
        let (permits, mut is_full) = (Arc::new(Semaphore::new(max_open)), false);
        loop {
            let socket = match &self.socket {
                Transport::Tcp(listener) => listener
                    .accept()
                    .await
                    .and_then(|(stream, _)| stream.into_std())
                    .map(Transport::Tcp),
                Transport::Unix(listener) => listener
                    .accept()
                    .await
                    .and_then(|(stream, _)| stream.into_std())
                    .map(Transport::Unix),
            };
            let failure = match socket {
                Ok(socket) => {
                    if permits.available_permits() == 0 {
                        crowded.notify_waiters();
                    }
                    // If one wait has freed no place, further connections are closed at once.
                    let wait =
                        if is_full { Duration::ZERO } else { 2 * CROWDED_FIRST_BYTE_TIMEOUT };
                    let permit = timeout(wait, Arc::clone(&permits).acquire_owned()).await;
                    is_full = permit.is_err();
                    if let Ok(Ok(permit)) = permit {
                        let (tls, crowded) = (self.tls.clone(), Arc::clone(&crowded));
                        hand_over(Accepted { socket, tls, permit, crowded });
                        continue;
                    }
                    format!("closed a connection, because {max_open} are open on its port")
                }
                Err(error) => {
                    crowded.notify_waiters();
                    sleep(ACCEPT_PAUSE).await;
                    format!("cannot accept a connection: {error}")
                }
            };
            if WARNING.is_due() {
                tracing::warn!("{failure}");
            }
        }
    }
}

fn listen_on_port(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(ACCEPT_BACKLOG)
}

/// Opens a Unix socket, in place of any that an earlier process left behind.
fn listen_on_path(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

/// A connection of any kind, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that is not yet tied to a runtime, so that any worker can take it.
pub struct Accepted {
    socket: Transport<std::net::TcpStream, unix::net::UnixStream>,
    tls: Option<Acceptor>,
    permit: OwnedSemaphorePermit,
    /// This is notified when the port has no room for another connection.
    crowded: Arc<Notify>,
}

impl Accepted {
    /// Ties the connection to this runtime, and shakes hands if the port has TLS. Hold the permit
    /// that it returns for as long as the connection is open.
    pub async fn open(self) -> io::Result<(Box<dyn Stream>, OwnedSemaphorePermit)> {
        let stream: Box<dyn Stream> = match self.socket {
            Transport::Tcp(socket) => {
                socket.set_nodelay(true)?;
                let socket = TcpStream::from_std(socket)?;
                wait_for_first_byte(socket.readable(), &self.crowded).await?;
                Box::new(socket)
            }
            Transport::Unix(socket) => {
                let socket = UnixStream::from_std(socket)?;
                wait_for_first_byte(socket.readable(), &self.crowded).await?;
                Box::new(socket)
            }
        };
        Ok(match self.tls {
            Some(tls) => {
                (Box::new(tls.accept(stream).await.inspect_err(report_handshake)?), self.permit)
            }
            None => (stream, self.permit),
        })
    }
}

/// Waits for a new connection's first byte, and fails if that takes too long.
async fn wait_for_first_byte(
    readable: impl Future<Output = io::Result<()>>,
    crowded: &Notify,
) -> io::Result<()> {
    let is_in_the_way = join(crowded.notified(), sleep(CROWDED_FIRST_BYTE_TIMEOUT));
    tokio::select! {
        biased;
        readable = readable => readable,
        _ = timeout(FIRST_BYTE_TIMEOUT, is_in_the_way) => Err(io::ErrorKind::TimedOut.into()),
    }
}

fn report_handshake(error: &io::Error) {
    static WARNING: Throttle = Throttle::new();
    // A probe that only connects is no failure.
    if error.kind() != io::ErrorKind::UnexpectedEof {
        metrics::counter!("weir_tls_failures_total").increment(1);
        if WARNING.is_due() {
            tracing::warn!("a TLS handshake failed: {error}");
        }
    }
}
