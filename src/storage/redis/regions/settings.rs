//! Reads `--region` and `--peer`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::{Peer, PeerState, Regions};
use crate::storage::{Redis, RedisSettings, RedisSetupError, redis::Script};

/// Each peer adds to the work of every charge, and to the size of every key that it charges.
const MAX_PEERS: usize = 15;
const MAX_NAME_BYTES: usize = 63;
/// No call waits for a peer, so this can allow for a long way.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);

fn mistake(cause: impl Into<String>) -> RedisSetupError {
    RedisSetupError::Regions(cause.into())
}

/// Gives the name in lower case, or None if the text is not a name.
fn parse_name(text: &str) -> Option<Arc<str>> {
    let name = text.trim();
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    (is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()))
        .then(|| name.to_ascii_lowercase().into())
}

/// Groups the URLs by region. A URL with no name is a further one of the region before it. No
/// error quotes an item, since it may hold a password.
fn urls_by_region(items: &[String]) -> Result<BTreeMap<Arc<str>, Vec<String>>, RedisSetupError> {
    let (mut regions, mut last) = (BTreeMap::<_, Vec<_>>::new(), None);
    for item in items {
        let named = item.split_once('=').and_then(|(name, url)| Some((parse_name(name)?, url)));
        let (name, url) = named.or_else(|| Some((last.take()?, item))).ok_or_else(|| {
            mistake("--peer needs a region's name before its URL, like us=redis://redis.us:6379")
        })?;
        regions.entry(Arc::clone(&name)).or_default().push(url.to_owned());
        last = Some(name);
    }
    Ok(regions)
}

/// A peer's Redis is reached as this region's is, except where its URL says otherwise.
fn settings_of_peer(own: &RedisSettings, urls: Vec<String>) -> RedisSettings {
    let (has_login, has_tls) = (urls[0].contains('@'), urls[0].trim().starts_with("rediss://"));
    let own = own.clone();
    RedisSettings {
        redis: urls,
        redis_timeout: PEER_TIMEOUT,
        redis_auth: own.redis_auth.filter(|_| !has_login),
        redis_auth_file: own.redis_auth_file.filter(|_| !has_login),
        redis_tls_ca: own.redis_tls_ca.filter(|_| has_tls),
        redis_tls_cert: own.redis_tls_cert.filter(|_| has_tls),
        redis_tls_key: own.redis_tls_key.filter(|_| has_tls),
        region: None,
        peer: Vec::new(),
        ..own
    }
}

impl Regions {
    /// Gives None if there is no peer. Otherwise it starts to look for each peer's Redis, in tasks
    /// on the current runtime.
    pub(in crate::storage) fn new(
        flags: &RedisSettings,
        script: Script,
    ) -> Result<Option<Self>, RedisSetupError> {
        let Some(typed) = &flags.region else { return Ok(None) };
        let name = parse_name(typed).ok_or_else(|| {
            mistake(format!(
                "`{typed}` cannot name a region; use up to {MAX_NAME_BYTES} letters, digits, - and _"
            ))
        })?;
        let mut urls = urls_by_region(&flags.peer)?;
        // Every region may be given the same list.
        urls.remove(&name);
        if urls.len() > MAX_PEERS {
            return Err(mistake(format!("a region may have at most {MAX_PEERS} peers")));
        }
        let peers = urls.into_iter().map(|(name, urls)| {
            let (redis, monitor) = Redis::open(&settings_of_peer(flags, urls), script, true)
                .map_err(|error| mistake(format!("--peer {name}: {error}")))?;
            redis.check_in_background(monitor);
            redis.doubt_topology();
            let hash = Sha256::digest(name.as_bytes());
            let number = hash[..6].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
            let (progress, leads) = (Mutex::default(), watch::Sender::new(false));
            Ok(Peer(Arc::new(PeerState { name, number, redis, progress, leads })))
        });
        let peers: Vec<Peer> = peers.collect::<Result<_, _>>()?;
        Ok((!peers.is_empty()).then_some(Self { name, peers }))
    }
}
