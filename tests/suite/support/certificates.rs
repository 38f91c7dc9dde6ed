use std::{fs, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use weir::tls::ClientFiles;

/// An authority, with ca.crt and what it has issued in a folder.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: tempfile::tempdir().unwrap() };
        fs::write(authority.ca(), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn ca(&self) -> String {
        self.folder.path().join("ca.crt").display().to_string()
    }

    /// The paths of a certificate for this name, and of its key.
    pub fn issue(&self, name: &str) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.issuer);
        [("crt", cert.unwrap().pem()), ("key", key.serialize_pem())].map(|(ending, pem)| {
            let file = self.folder.path().join(format!("{name}.{ending}"));
            fs::write(&file, pem).unwrap();
            file.display().to_string()
        })
    }

    /// A client that trusts this authority, and shows this certificate and key.
    pub fn trusted_by(&self, identity: Option<[String; 2]>) -> ClientFiles {
        let identity = identity.map(|files| files.map(PathBuf::from).into());
        ClientFiles { ca: Some(self.ca().into()), identity }
    }
}
