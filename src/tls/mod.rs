//! Sets up TLS from PEM files, which are read again as they are renewed.
//!
//! The paths of certificates and keys come in. An [`Acceptor`] for a listener goes out, or what a
//! connection of Weir's own needs.

mod client;
mod server;

use std::{fs, path::Path};

use anyhow::{Context, ensure};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

pub use self::{
    client::{ClientFiles, ClientPem},
    server::{Acceptor, ServerFiles},
};

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

fn certificates(pem: &[u8], file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = found.unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form", file.display());
    Ok(found)
}

fn private_key(pem: &[u8], file: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's own error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(pem).ok();
    key.with_context(|| format!("{} holds no unencrypted private key in PEM form", file.display()))
}
