//! Names the keys. A name is a hash, so no text of a user's reaches the store, and no client can
//! choose or collide with another's key.

use std::ops::Range;

use arrayvec::ArrayString;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The number is the version of the stored format, which pack_record.lua describes.
pub(super) const PREFIX: &str = "weir:1:{";
/// 112 bits keep a client's key within Redis's 32-byte allocation.
const HASH_BYTES: usize = 14;
const HASH_CHARS: usize = 19;
const TAG: Range<usize> = PREFIX.len()..PREFIX.len() + HASH_CHARS;

pub const CLUSTER_SLOTS: u16 = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(ArrayString<{ TAG.end + 1 + HASH_CHARS }>);

impl Key {
    /// Makes the key of whatever these parts name, under a hash tag of its own.
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut key = Self(ArrayString::new());
        key.0.push_str(PREFIX);
        key.push_hash(parts);
        key.0.push('}');
        key
    }

    /// Makes another key under the same hash tag, and so on the same node.
    pub fn beside<'a>(mut self, parts: impl IntoIterator<Item = &'a str>) -> Self {
        self.0.truncate(TAG.end + 1);
        self.push_hash(parts);
        self
    }

    /// Returns the key of this name, if it is under the same hash tag.
    pub fn sibling(&self, name: &str) -> Option<Self> {
        name.starts_with(&self.0[..=TAG.end]).then(|| ArrayString::from(name).ok().map(Self))?
    }

    /// Makes a key again from what [`Self::as_bytes`] gave.
    pub fn from_bytes(name: &[u8]) -> Option<Self> {
        ArrayString::from(str::from_utf8(name).ok()?).ok().map(Self)
    }

    /// Says whether [`Self::new`] or [`Self::beside`] could have made a key that was read from
    /// somewhere.
    pub fn is_well_formed(&self) -> bool {
        let is_hash = |text: &str| {
            let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            text.len() == HASH_CHARS && text.bytes().all(is_base64)
        };
        let hashes = self.0.strip_prefix(PREFIX).and_then(|rest| rest.split_once('}'));
        hashes.is_some_and(|(tag, rest)| is_hash(tag) && (rest.is_empty() || is_hash(rest)))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns a number that stands for the key's hash tag, and is the same in every process.
    pub fn short_hash(&self) -> u32 {
        self.tag().bytes().fold(0, |hash, byte| hash.wrapping_mul(67).wrapping_add(byte.into()))
    }

    pub fn tag(&self) -> &str {
        &self.0[TAG]
    }

    pub fn slot(&self) -> u16 {
        let checksum = crc16::State::<crc16::XMODEM>::calculate(self.tag().as_bytes());
        checksum % CLUSTER_SLOTS
    }

    fn push_hash<'a>(&mut self, parts: impl IntoIterator<Item = &'a str>) {
        let mut hasher = Sha256::new();
        for part in parts {
            // The length is hashed too, so that ("ab", "c") and ("a", "bc") differ.
            hasher.update((part.len() as u32).to_le_bytes());
            hasher.update(part);
        }
        let hash = hasher.finalize();
        let mut text = [0; HASH_CHARS];
        BASE64_URL_SAFE_NO_PAD
            .encode_slice(&hash[..HASH_BYTES], &mut text)
            .expect("the buffer fits the hash");
        self.0.push_str(str::from_utf8(&text).expect("base64 is ASCII"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cannot_run_together() {
        assert_ne!(Key::new(["ab", "c"]), Key::new(["a", "bc"]));
        assert_ne!(Key::new(["a", ""]), Key::new(["a"]));
    }

    #[test]
    fn braces_in_a_value_do_not_move_the_key() {
        let client = Key::new(["api", "}{evil}"]);
        let counter = client.beside(["user", "{other}"]);
        assert_ne!(client, counter);
        assert_eq!(client.slot(), counter.slot());
        assert_eq!(counter.as_str().matches(['{', '}']).count(), 2);
    }
}
