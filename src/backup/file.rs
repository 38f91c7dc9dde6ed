//! Writes and reads the layout of a backup file.
//!
//! In format 1, the first line names the format. Blocks follow, each after its length in four
//! bytes. A block is a run of [`Item`]s in the postcard encoding, compressed by gzip. A length of 0
//! ends the blocks, and the SHA-256 of all before it ends the file.

use std::io::{self, Read, Write};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use sha2::{Digest, Sha256};

use super::Item;

/// A backup of any format begins with this.
pub const SIGNATURE: &[u8] = b"weir backup ";
const FORMAT: &[u8] = b"1\n";
/// A block is closed once its items take this much.
const FULL_BLOCK_BYTES: usize = 1 << 20;
/// No block is larger than this, whether compressed or not.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;
const IN_MEMORY: &str = "a list of bytes takes any value";

/// Why a file cannot be restored.
#[derive(Debug, thiserror::Error)]
pub enum BackupFileError {
    #[error("it is not a backup; `weir backup` writes one")]
    NotABackup,
    #[error("it is in a format that this version of Weir does not know")]
    UnknownFormat,
    #[error("it is cut short")]
    CutShort,
    #[error("it is damaged")]
    Damaged,
    /// The service has put this in the place of the rest of the backup.
    #[error("{0}")]
    Abandoned(String),
    #[error(transparent)]
    Io(io::Error),
}

/// The items of a block that is being filled.
#[derive(Default)]
pub(super) struct OpenBlock(Vec<u8>);

impl OpenBlock {
    pub fn push(&mut self, item: &Item) {
        postcard::to_io(item, &mut self.0).expect(IN_MEMORY);
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= FULL_BLOCK_BYTES
    }

    pub fn compress(self) -> BackupBlock {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(2));
        BackupBlock(gzip.write_all(&self.0).and_then(|()| gzip.finish()).expect(IN_MEMORY))
    }
}

/// Some items, compressed.
pub struct BackupBlock(Vec<u8>);

impl BackupBlock {
    pub fn items(&self) -> Result<Vec<Item>, BackupFileError> {
        let (mut bytes, mut items) = (Vec::new(), Vec::new());
        let mut gzip = GzDecoder::new(&self.0[..]).take(MAX_BLOCK_BYTES as u64);
        if gzip.read_to_end(&mut bytes).is_err() || bytes.len() == MAX_BLOCK_BYTES {
            return Err(BackupFileError::Damaged);
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let item;
            (item, rest) = postcard::take_from_bytes(rest).map_err(|_| BackupFileError::Damaged)?;
            match item {
                Item::Failure(cause) => return Err(BackupFileError::Abandoned(cause)),
                item => items.push(item),
            }
        }
        Ok(items)
    }

    /// Makes a whole backup file that has only this block.
    pub fn to_file(&self) -> Vec<u8> {
        let mut writer = BackupWriter::new();
        let mut file = writer.add(self);
        file.extend(writer.finish());
        file
    }
}

/// Lays out a file. Each method returns the file's next bytes.
pub(super) struct BackupWriter {
    /// This is empty once it has been returned.
    heading: Vec<u8>,
    checksum: Sha256,
}

impl BackupWriter {
    pub fn new() -> Self {
        Self { heading: [SIGNATURE, FORMAT].concat(), checksum: Sha256::new() }
    }

    pub fn add(&mut self, BackupBlock(block): &BackupBlock) -> Vec<u8> {
        let length = (block.len() as u32).to_le_bytes();
        let bytes = [&std::mem::take(&mut self.heading), &length[..], block].concat();
        self.checksum.update(&bytes);
        bytes
    }

    pub fn finish(mut self) -> Vec<u8> {
        let mut bytes = self.add(&BackupBlock(Vec::new()));
        bytes.extend(self.checksum.finalize());
        bytes
    }
}

/// Reads a file block by block. The file is known to be whole only once its end has been read.
pub struct BackupReader<R> {
    file: R,
    checksum: Sha256,
}

impl<R: Read> BackupReader<R> {
    pub fn new(file: R) -> Result<Self, BackupFileError> {
        let mut reader = Self { file, checksum: Sha256::new() };
        if reader.read_up_to(SIGNATURE.len())? != SIGNATURE {
            return Err(BackupFileError::NotABackup);
        }
        let is_known = reader.read(FORMAT.len())? == FORMAT;
        is_known.then_some(reader).ok_or(BackupFileError::UnknownFormat)
    }

    pub fn next_block(&mut self) -> Result<Option<BackupBlock>, BackupFileError> {
        let length = self.read(4)?.try_into().map(u32::from_le_bytes);
        match length.expect("four bytes were read") as usize {
            0 => {
                let expected = self.checksum.clone().finalize();
                let is_whole = self.read(expected.len())? == expected[..];
                let is_all = self.read_up_to(1)?.is_empty();
                (is_whole && is_all).then_some(None).ok_or(BackupFileError::Damaged)
            }
            length @ ..MAX_BLOCK_BYTES => Ok(Some(BackupBlock(self.read(length)?))),
            _ => Err(BackupFileError::Damaged),
        }
    }

    fn read(&mut self, length: usize) -> Result<Vec<u8>, BackupFileError> {
        let bytes = self.read_up_to(length)?;
        (bytes.len() == length).then_some(bytes).ok_or(BackupFileError::CutShort)
    }

    fn read_up_to(&mut self, length: usize) -> Result<Vec<u8>, BackupFileError> {
        let mut bytes = Vec::new();
        let read = self.file.by_ref().take(length as u64).read_to_end(&mut bytes);
        read.map_err(BackupFileError::Io)?;
        self.checksum.update(&bytes);
        Ok(bytes)
    }
}
