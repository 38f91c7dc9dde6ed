//! Whom a connection of ours trusts, and how it proves itself.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{certificates, private_key, read};

/// The files for a connection that Weir makes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientFiles {
    /// The authority to trust. With None, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The contents of the [`ClientFiles`].
pub struct ClientPem {
    pub ca: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl ClientFiles {
    pub fn new(ca: &Option<PathBuf>, cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Self {
        Self { ca: ca.clone(), identity: cert.clone().zip(key.clone()) }
    }

    /// Reads and checks the files. Call it for each new connection, so that renewed files count.
    pub fn read(&self) -> anyhow::Result<ClientPem> {
        let read_certificates = |file: &Path| {
            let pem = read(file)?;
            certificates(&pem, file).map(|_| pem)
        };
        let read_identity = |(cert, key): &(PathBuf, PathBuf)| {
            let pem = read(key)?;
            private_key(&pem, key)?;
            anyhow::Ok((read_certificates(cert)?, pem))
        };
        Ok(ClientPem {
            ca: self.ca.as_deref().map(read_certificates).transpose()?,
            identity: self.identity.as_ref().map(read_identity).transpose()?,
        })
    }

    /// Describes a gRPC server to connect to. It uses TLS if that is `wanted`, or if any file or a
    /// `name` for the server is given.
    pub fn grpc_endpoint(
        &self,
        address: &str,
        wanted: bool,
        name: Option<&str>,
    ) -> anyhow::Result<Endpoint> {
        let is_tls =
            wanted || name.is_some() || *self != Self::default() || address.starts_with("https://");
        let host = address.trim_start_matches("http://").trim_start_matches("https://");
        let url = match (host.starts_with("unix:"), is_tls) {
            (true, _) => host.to_owned(),
            (false, true) => format!("https://{host}"),
            (false, false) => format!("http://{host}"),
        };
        let endpoint = Endpoint::from_shared(url)
            .map_err(|_| anyhow!("`{host}` is not an address; write HOST:PORT, or unix:PATH"))?;
        if !is_tls {
            return Ok(endpoint);
        }
        let ClientPem { ca, identity } = self.read()?;
        let mut config = match ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((cert, key)) = identity {
            config = config.identity(Identity::from_pem(cert, key));
        }
        if let Some(name) = name {
            config = config.domain_name(name);
        }
        endpoint.tls_config(config).with_context(|| format!("cannot use TLS to {host}"))
    }
}
