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
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::{telemetry::logs::Throttle, tls::Acceptor};

/// For each port. Past it, a new connection is closed at once.
const MAX_CONNECTIONS: usize = 10_000;
const ACCEPT_BACKLOG: u32 = 4096;
/// After a failure to accept, as when no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Address {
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

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

enum Either<Tcp, Unix> {
    Tcp(Tcp),
    Unix(Unix),
}

pub struct Listener {
    socket: Either<TcpListener, UnixListener>,
    pub tls: Option<Acceptor>,
    /// With the port that the system chose, if it was asked to.
    pub address: Address,
}

impl Listener {
    pub fn bind(address: &Address, flag: &str, tls: Option<Acceptor>) -> anyhow::Result<Self> {
        let bound = match address {
            Address::Tcp(address) => listen_on_port(*address)
                .and_then(|socket| Ok((Address::Tcp(socket.local_addr()?), Either::Tcp(socket)))),
            Address::Unix(path) => {
                listen_on_path(path).map(|it| (address.clone(), Either::Unix(it)))
            }
        };
        let (address, socket) = bound.with_context(|| {
            format!("cannot listen on {address}; choose another address with --{flag}")
        })?;
        Ok(Self { socket, tls, address })
    }

    pub async fn accept(self, mut hand_over: impl FnMut(Accepted)) -> Infallible {
        static WARNING: Throttle = Throttle::new();
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let socket = match &self.socket {
                Either::Tcp(it) => {
                    it.accept().await.and_then(|(it, _)| it.into_std()).map(Either::Tcp)
                }
                Either::Unix(it) => {
                    it.accept().await.and_then(|(it, _)| it.into_std()).map(Either::Unix)
                }
            };
            match (socket, Arc::clone(&places).try_acquire_owned()) {
                (Ok(socket), Ok(place)) => {
                    hand_over(Accepted { socket, tls: self.tls.clone(), place })
                }
                (Ok(_), Err(_)) if WARNING.is_due() => tracing::warn!(
                    "closed a connection, because {MAX_CONNECTIONS} are open on its port"
                ),
                (Ok(_), Err(_)) => {}
                (Err(error), _) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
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

/// Takes the place of a socket that an earlier process left behind.
fn listen_on_path(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that is not yet tied to a runtime, so that any worker can take it.
pub struct Accepted {
    socket: Either<std::net::TcpStream, unix::net::UnixStream>,
    tls: Option<Acceptor>,
    place: OwnedSemaphorePermit,
}

impl Accepted {
    /// Also returns its place among the port's connections, to be held while it is open.
    pub async fn open(self) -> io::Result<(Box<dyn Stream>, OwnedSemaphorePermit)> {
        let stream: Box<dyn Stream> = match self.socket {
            Either::Tcp(socket) => {
                socket.set_nodelay(true)?;
                Box::new(TcpStream::from_std(socket)?)
            }
            Either::Unix(socket) => Box::new(UnixStream::from_std(socket)?),
        };
        Ok(match self.tls {
            Some(tls) => {
                (Box::new(tls.accept(stream).await.inspect_err(report_handshake)?), self.place)
            }
            None => (stream, self.place),
        })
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
