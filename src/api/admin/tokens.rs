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
use arc_swap::ArcSwap;
use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::policy::{KeyHash, files, lowercase, parse_key};

/// A right token is never kept waiting, so its length is what keeps it from being guessed.
const MIN_TOKEN_CHARS: usize = 16;
/// After a burst of this many wrong tokens, one more may be tried in each gap.
const WRONG_TOKEN_BURST: u32 = 10;
pub(super) const WRONG_TOKEN_GAP: Duration = Duration::from_secs(1);

/// What a token may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Read,
    Full,
    /// It acts for tenants, and can give them no more than operators have.
    SelfService,
}

impl Role {
    const ALL: [Self; 3] = [Self::Read, Self::Full, Self::SelfService];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Full => "full",
            Self::SelfService => "self-service",
        }
    }
}

/// The holder of an admin token, by the name that the audit log shows.
#[derive(Clone)]
pub struct AdminUser {
    pub name: Arc<str>,
    pub role: Role,
    /// The token is narrowed to this domain.
    pub domain: Option<Arc<str>>,
}

/// The tokens are held as hashes, so that the time of a look-up tells nothing of them.
type Users = HashMap<KeyHash, AdminUser>;

/// The admin tokens. With none, the admin API is off.
#[derive(Default)]
pub struct Tokens {
    given: Users,
    in_file: ArcSwap<Users>,
    /// This says why the file did not load when it was last read.
    problem: Mutex<Option<String>>,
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

/// Reads one line of a file of tokens. No error may show any of it, since it holds a token.
fn parse_line(line: &str) -> anyhow::Result<(KeyHash, AdminUser)> {
    const FORM: &str = "write a name, then `read`, `full` or `self-service`, then the token, and \
                        then if you like `domain=NAME`";
    let words = line.split_whitespace().collect_vec();
    let [name, role, ref rest @ ..] = words[..] else { bail!(FORM) };
    let role = Role::ALL.into_iter().find(|it| it.name() == lowercase(role).replace('_', "-"));
    let (domains, tokens): (Vec<&str>, Vec<&str>) =
        rest.iter().partition(|word| lowercase(word).starts_with("domain="));
    let domains = domains.iter().filter_map(|word| Some(word.split_once('=')?.1)).collect_vec();
    let (Some(role), &[token], [] | [_]) = (role, &tokens[..], &domains[..]) else { bail!(FORM) };
    ensure!(
        domains.iter().all(|name| !name.is_empty() && !name.contains([',', '*', '"'])),
        "`domain=` takes the name of one domain; give each domain a token of its own"
    );
    ensure!(token.is_ascii(), "this token is not ASCII, so it cannot be sent in a header");
    let hash = parse_key(token)?;
    check_length(token)?;
    Ok((hash, AdminUser { name: name.into(), role, domain: domains.first().map(|&it| it.into()) }))
}

impl Tokens {
    pub fn is_empty(&self) -> bool {
        self.given.is_empty() && self.in_file.load().is_empty()
    }

    /// Adds a token that may both read and change.
    pub fn add_full(&mut self, name: &str, token: &str) -> anyhow::Result<()> {
        check_length(token.trim())?;
        let user = AdminUser { name: name.into(), role: Role::Full, domain: None };
        self.given.insert(KeyHash::of(token.trim().as_bytes()), user);
        Ok(())
    }

    /// Takes the file's tokens in place of those that it had, and counts them. If it does not load,
    /// those stay.
    pub fn load_file(&self, file: &Path) -> anyhow::Result<usize> {
        let users = self.read_file(file);
        *self.problem.lock() = users.as_ref().err().map(|error| format!("{error:#}"));
        metrics::gauge!("weir_admin_tokens_load_ok").set(u8::from(users.is_ok()));
        let users = Arc::new(users?);
        self.in_file.store(Arc::clone(&users));
        Ok(users.len())
    }

    fn read_file(&self, file: &Path) -> anyhow::Result<Users> {
        let text = files::read(file)
            .map_err(|problem| anyhow::anyhow!("{}: {}", file.display(), problem.cause))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
        let mut users = Users::default();
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let place = || format!("{}:{number}", file.display());
            let (hash, user) = parse_line(line).with_context(place)?;
            if users.insert(hash, user).is_some() || self.given.contains_key(&hash) {
                bail!("{}: this token is given twice; give each name its own", place());
            }
        }
        if users.is_empty() {
            bail!("{} holds no token; write a line like `support full SECRET`", file.display());
        }
        Ok(users)
    }

    /// Says why the tokens in force are not those that the file has now.
    pub(super) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub(super) fn find(&self, token: &str) -> Option<AdminUser> {
        let hash = KeyHash::of(token.trim().as_bytes());
        self.given.get(&hash).cloned().or_else(|| self.in_file.load().get(&hash).cloned())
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
