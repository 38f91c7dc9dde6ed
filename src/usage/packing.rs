//! Packs lists of values into the bytes that are stored. Those are one byte that names the format,
//! and then the values in the postcard encoding, compressed by deflate.

use std::io::{Read, Write};

use flate2::{Compression, bufread::DeflateDecoder, write::DeflateEncoder};
use serde::{Serialize, de::DeserializeOwned};

use crate::storage::StoreError;

const FORMAT: u8 = 1;
const IN_MEMORY: &str = "a list of bytes takes any value";

/// Appends one value, not compressed.
pub fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, bytes).expect(IN_MEMORY);
}

/// Hands each value that [`append`] has written to `found`.
pub fn each_appended<T: DeserializeOwned>(
    mut bytes: &[u8],
    mut found: impl FnMut(T),
) -> Result<(), StoreError> {
    while !bytes.is_empty() {
        let value;
        (value, bytes) = postcard::take_from_bytes(bytes).map_err(damaged)?;
        found(value);
    }
    Ok(())
}

pub fn pack(values: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.into_iter().for_each(|value| append(&mut bytes, &value));
    let mut compressed = DeflateEncoder::new(vec![FORMAT], Compression::new(2));
    compressed.write_all(&bytes).and_then(|()| compressed.finish()).expect(IN_MEMORY)
}

/// Gives the values that were packed. No bytes at all, as of a record that is missing, hold none.
pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<Vec<T>, StoreError> {
    let (mut bytes, mut values) = (Vec::new(), Vec::new());
    match packed.split_first() {
        None => {}
        Some((&FORMAT, compressed)) => {
            DeflateDecoder::new(compressed).read_to_end(&mut bytes).map_err(damaged)?;
        }
        Some((format, _)) => {
            return Err(StoreError::failed(format_args!(
                "the usage history is in format {format}, which a later version of Weir wrote"
            )));
        }
    }
    each_appended(&bytes, |value| values.push(value))?;
    Ok(values)
}

/// Gives the one value that was packed, or the default for a record that is missing.
pub fn unpack_one<T: DeserializeOwned + Default>(packed: &[u8]) -> Result<T, StoreError> {
    Ok(unpack(packed)?.pop().unwrap_or_default())
}

fn damaged(cause: impl std::fmt::Display) -> StoreError {
    StoreError::failed(format_args!("a record of the usage history is damaged: {cause}"))
}

/// Does work on many rows in a thread where it holds up no connection.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(StoreError::failed)?
}
