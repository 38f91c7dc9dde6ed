//! The hash that stands for an API key or a token, so that no secret is kept or shown.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A hash is written with this before it.
pub(super) const HASHED: &str = "sha256:";

/// The SHA-256 of an API key or a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyHash(#[serde(with = "hex")] pub [u8; 32]);

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{HASHED}{}", hex::encode(self.0))
    }
}

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }

    /// Gives the first eight bytes as a number.
    pub fn start(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }

    /// Gives enough hex digits to tell keys apart in a label.
    pub fn short(self) -> String {
        hex::encode(&self.0[..6])
    }
}
