//! Who may use the admin API.

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use foldhash::HashMap;

use crate::policy::{KeyHash, files, parse_key};

#[derive(Clone)]
pub struct Caller {
    pub name: Arc<str>,
    pub can_change: bool,
}

/// By their hashes, so that the time of a look-up tells nothing of a token.
#[derive(Default)]
pub struct Tokens(HashMap<KeyHash, Caller>);

impl Tokens {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add_full(&mut self, name: &str, token: &str) {
        let caller = Caller { name: name.into(), can_change: true };
        self.0.insert(KeyHash::of(token.trim().as_bytes()), caller);
    }

    /// No error may show a line, since it holds a token.
    pub fn add_file(&mut self, file: &Path) -> anyhow::Result<()> {
        let text = files::read(file)
            .map_err(|problem| anyhow::anyhow!("{}: {}", file.display(), problem.cause))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
        let before = self.0.len();
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let place = || format!("{}:{number}", file.display());
            let (name, can_change, token) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [name, role, token] if role.eq_ignore_ascii_case("full") => (name, true, token),
                [name, role, token] if role.eq_ignore_ascii_case("read") => (name, false, token),
                _ => bail!("{}: write a name, then `read` or `full`, then the token", place()),
            };
            if !token.is_ascii() {
                bail!("{}: this token is not ASCII, so it cannot be sent in a header", place());
            }
            let hash = parse_key(token).with_context(place)?;
            if self.0.insert(hash, Caller { name: name.into(), can_change }).is_some() {
                bail!("{}: this token is given twice; give each name its own", place());
            }
        }
        if self.0.len() == before {
            bail!("{} holds no token; write a line like `support full SECRET`", file.display());
        }
        Ok(())
    }

    pub(super) fn find(&self, token: &str) -> Option<&Caller> {
        self.0.get(&KeyHash::of(token.trim().as_bytes()))
    }
}

/// The file in which a service on loopback leaves its token for this user's commands.
pub struct LocalToken(PathBuf);

impl LocalToken {
    fn path(address: SocketAddr) -> io::Result<PathBuf> {
        let home =
            std::env::home_dir().ok_or_else(|| io::Error::other("there is no home folder"))?;
        Ok(home.join(format!(".local/state/weir/{address}.token")))
    }

    /// It is removed when this is dropped.
    pub fn leave(address: SocketAddr, token: &str) -> io::Result<Self> {
        let path = Self::path(address)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
        let mut options = fs::OpenOptions::new();
        options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path)?
            .write_all(token.as_bytes())?;
        Ok(Self(path))
    }

    pub fn read(address: SocketAddr) -> Option<String> {
        fs::read_to_string(Self::path(address).ok()?).ok()
    }
}

impl Drop for LocalToken {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
