//! Shakes hands with the callers of a port that has TLS.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow};
use arc_swap::ArcSwap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        Error, RootCertStore, ServerConfig,
        client::verify_server_name,
        crypto::aws_lc_rs,
        pki_types::ServerName,
        server::{ParsedCertificate, WebPkiClientVerifier},
    },
    server::TlsStream,
};

use super::{certificates, private_key, read};

const POLL_EVERY: Duration = Duration::from_millis(500);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The files for a port that has TLS.
#[derive(Clone)]
pub struct ServerFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If this is given, a client needs a certificate that this authority has signed.
    pub client_ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct ServerPem {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl ServerFiles {
    fn read(&self) -> anyhow::Result<ServerPem> {
        let client_ca = self.client_ca.as_deref().map(read).transpose()?;
        Ok(ServerPem { cert: read(&self.cert)?, key: read(&self.key)?, client_ca })
    }

    fn configure(&self, pem: &ServerPem) -> anyhow::Result<ServerConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let mut clients = WebPkiClientVerifier::no_client_auth();
        if let Some((pem, file)) = pem.client_ca.as_ref().zip(self.client_ca.as_ref()) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(pem, file)?);
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                    .build();
            clients = verifier.with_context(|| format!("cannot use {}", file.display()))?;
        }
        let (chain, key) =
            (certificates(&pem.cert, &self.cert)?, private_key(&pem.key, &self.key)?);
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key);
        let (cert, key) = (self.cert.display(), self.key.display());
        let mut config = config.map_err(|error| match error {
            Error::InconsistentKeys(_) => anyhow!("{cert} and {key} do not go together"),
            error => anyhow!("cannot serve {cert} with {key}: {error}"),
        })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }

    /// Polls the files for as long as the config is in use. Files that do not load, as when only
    /// one of a pair is renewed yet, leave the old ones in use.
    fn follow(&self, in_use: ServerPem, config: &Weak<ArcSwap<ServerConfig>>) {
        let (mut seen, mut last_error) = (in_use, String::new());
        loop {
            thread::sleep(POLL_EVERY);
            let Some(config) = config.upgrade() else { return };
            let renewed = self.read().and_then(|pem| {
                if pem != seen {
                    config.store(self.configure(&pem)?.into());
                    tracing::info!(cert = %self.cert.display(), "TLS files reloaded");
                    seen = pem;
                }
                Ok(())
            });
            let error = renewed.err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !error.is_empty() && error != last_error {
                tracing::error!("the old TLS files stay in use: {error}");
            }
            last_error = error;
        }
    }
}

/// Turns a port's connections into TLS streams.
#[derive(Clone)]
pub struct Acceptor {
    config: Arc<ArcSwap<ServerConfig>>,
    /// What a client's certificate must be for.
    client_name: Option<ServerName<'static>>,
}

impl Acceptor {
    /// Loads the files, and starts a thread that loads them again when they change.
    pub fn new(files: ServerFiles, client_name: Option<&str>) -> anyhow::Result<Self> {
        let client_name = client_name.map(|name| {
            ServerName::try_from(name.to_owned())
                .with_context(|| format!("`{name}` is not a DNS name or an IP address"))
        });
        let pem = files.read()?;
        let config = Arc::new(ArcSwap::from_pointee(files.configure(&pem)?));
        let followed = Arc::downgrade(&config);
        thread::Builder::new()
            .name("weir-tls".into())
            .spawn(move || files.follow(pem, &followed))?;
        Ok(Self { config, client_name: client_name.transpose()? })
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<TlsStream<S>> {
        let handshake = TlsAcceptor::from(self.config.load_full()).accept(socket);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        if let Some(name) = &self.client_name {
            let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let own = own.ok_or_else(|| io::Error::other("the client has no certificate"))?;
            ParsedCertificate::try_from(own)
                .and_then(|own| verify_server_name(&own, name))
                .map_err(io::Error::other)?;
        }
        Ok(stream)
    }
}
