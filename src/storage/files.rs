//! Writes and reads the files in which a replica keeps what Redis has not got. Such a file is a
//! series of items in the postcard encoding, each after its length in four bytes.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

/// Writes a file whole or not at all. Returns it, still open, with what `fill` has returned.
pub fn write_whole<T>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<NamedTempFile>) -> io::Result<T>,
) -> io::Result<(File, T)> {
    let folder = path.parent().unwrap_or(path);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = BufWriter::new(NamedTempFile::new_in(folder)?);
    let result = fill(&mut file)?;
    let file = file.into_inner()?;
    file.as_file().sync_all()?;
    Ok((file.persist(path)?, result))
}

pub fn write_item(file: &mut impl Write, item: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(item).map_err(io::Error::other)?;
    file.write_all(&(bytes.len() as u32).to_le_bytes())?;
    file.write_all(&bytes)
}

pub fn read_item<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; 4], Vec::new());
    reader.read_exact(&mut length)?;
    reader.take(u32::from_le_bytes(length).into()).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
