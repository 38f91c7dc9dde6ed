//! Holds the tokens that may use the admin API, and slows down those who guess at them.

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::policy::{KeyHash, files, parse_key};

/// A right token is never kept waiting, so its length is what keeps it from being guessed.
const MIN_TOKEN_CHARS: usize = 16;
/// After a burst of this many wrong tokens, one more may be tried in each gap.
const WRONG_TOKEN_BURST: u32 = 10;
pub(super) const WRONG_TOKEN_GAP: Duration = Duration::from_secs(1);

/// The holder of an admin token, by the name that the audit log shows.
#[derive(Clone)]
pub struct AdminUser {
    pub name: Arc<str>,
    pub can_change: bool,
}

/// The admin tokens. With none, the admin API is off.
#[derive(Default)]
pub struct Tokens {
    /// The tokens are held as hashes, so that the time of a look-up tells nothing of them.
    users: HashMap<KeyHash, AdminUser>,
    /// By this time, the wrong tokens so far will have been forgiven.
    forgiven_at: Mutex<Option<Instant>>,
}

fn check_length(token: &str) -> anyhow::Result<()> {
    ensure!(
        token.len() >= MIN_TOKEN_CHARS,
        "an admin token needs at least {MIN_TOKEN_CHARS} characters; make one with `openssl rand -hex 32`"
    );
    Ok(())
}

impl Tokens {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    /// Adds a token that may both read and change.
    pub fn add_full(&mut self, name: &str, token: &str) -> anyhow::Result<()> {
        check_length(token.trim())?;
        let user = AdminUser { name: name.into(), can_change: true };
        self.users.insert(KeyHash::of(token.trim().as_bytes()), user);
        Ok(())
    }

    /// Adds the tokens of a file. No error may show a line, since it holds a token.
    pub fn add_file(&mut self, file: &Path) -> anyhow::Result<()> {
        let text = files::read(file)
            .map_err(|problem| anyhow::anyhow!("{}: {}", file.display(), problem.cause))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
        let before = self.users.len();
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
            check_length(token).with_context(place)?;
            if self.users.insert(hash, AdminUser { name: name.into(), can_change }).is_some() {
                bail!("{}: this token is given twice; give each name its own", place());
            }
        }
        if self.users.len() == before {
            bail!("{} holds no token; write a line like `support full SECRET`", file.display());
        }
        Ok(())
    }

    pub(super) fn find(&self, token: &str) -> Option<&AdminUser> {
        self.users.get(&KeyHash::of(token.trim().as_bytes()))
    }

    /// Counts a wrong token, unless too many have come lately.
    pub(super) fn may_guess(&self) -> bool {
        let mut forgiven_at = self.forgiven_at.lock();
        let now = Instant::now();
        let with_this = forgiven_at.map_or(now, |at| at.max(now)) + WRONG_TOKEN_GAP;
        let fits = with_this - now <= WRONG_TOKEN_GAP * WRONG_TOKEN_BURST;
        if fits {
            *forgiven_at = Some(with_this);
        }
        fits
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

    /// Writes the file, which is removed when the result is dropped.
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
