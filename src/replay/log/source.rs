//! Reads files and standard input, plain or in gzip, as blocks of whole lines.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

use super::{fields::Fields, format_string::ChosenFormat, line::Parser, w3c};
use crate::directory::rows::CsvHeader;

const BLOCK_BYTES: u64 = 2 << 20;
/// A line may run this far past the end of its block. The rest of it is dropped.
const MAX_OVERRUN_BYTES: u64 = 1 << 20;
/// A CSV header is looked for within this much of a file's start.
const HEAD_BYTES: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Some whole lines of one file, which a thread can parse by themselves.
pub struct LineBlock {
    pub file: usize,
    pub first_line: u64,
    pub bytes: Vec<u8>,
    /// The file's header, if it is CSV.
    pub header: Option<Arc<CsvHeader>>,
    /// The last `#Fields:` line of the file before this block.
    pub w3c_fields: Option<String>,
    pub is_first: bool,
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Returns what messages call the file.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// A reader of the blocks of several files, which has one file open at a time.
pub struct BlockReader<'a> {
    paths: &'a [PathBuf],
    fields: &'a Fields,
    progress: &'a ProgressBar,
    file: usize,
    open: Option<OpenFile>,
}

impl<'a> BlockReader<'a> {
    pub fn new(paths: &'a [PathBuf], fields: &'a Fields, progress: &'a ProgressBar) -> Self {
        Self { paths, fields, progress, file: 0, open: None }
    }

    /// Returns the next block, or `None` at the end and after an error.
    pub fn take(&mut self) -> anyhow::Result<Option<LineBlock>> {
        while let Some(path) = self.paths.get(self.file) {
            match self.take_from(path) {
                Ok(None) => {
                    self.file += 1;
                    self.open = None;
                }
                taken => {
                    self.file = if taken.is_err() { self.paths.len() } else { self.file };
                    return taken.with_context(|| format!("cannot read {}", name(path)));
                }
            }
        }
        Ok(None)
    }

    fn take_from(&mut self, path: &Path) -> io::Result<Option<LineBlock>> {
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(OpenFile::new(path, self.progress)?),
        };
        let mut first_line = open.next_line;
        let mut bytes = open.read_block()?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let is_first = first_line == 1;
        let w3c_fields = open.w3c_fields.clone();
        open.w3c_fields = w3c::last_fields_directive(&bytes).or(open.w3c_fields.take());
        if is_first
            && open.w3c_fields.is_none()
            && let Some(header) = find_header(&bytes, self.fields)
        {
            let lines = bytes.split_inclusive(|&byte| byte == b'\n');
            let above: usize = lines.take(header.title_lines as usize + 1).map(<[u8]>::len).sum();
            bytes.drain(..above);
            first_line += header.title_lines + 1;
            open.header = Some(Arc::new(header));
        }
        let header = open.header.clone();
        Ok(Some(LineBlock { file: self.file, first_line, bytes, header, w3c_fields, is_first }))
    }
}

/// Returns the header of a CSV file, which is the line that names a column of times.
fn find_header(bytes: &[u8], fields: &Fields) -> Option<CsvHeader> {
    if matches!(fields.options.format, Some(ChosenFormat::Custom(_))) {
        return None;
    }
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(HEAD_BYTES)]);
    let header = CsvHeader::find(&head, |name| fields.is_time(name))?;
    // A call can look like a header, if its query or user agent holds a list with `time` in it.
    let line = head[header.start..].lines().next()?;
    let is_call = Parser::new(fields, None).parse(line.as_bytes()).is_ok();
    (header.names.len() > 1 && !is_call).then_some(header)
}

/// The file that is being read, decompressed and decoded.
struct OpenFile {
    text: Box<dyn BufRead + Send>,
    next_line: u64,
    header: Option<Arc<CsvHeader>>,
    w3c_fields: Option<String>,
}

impl OpenFile {
    fn new(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let raw: Box<dyn Read + Send> =
            if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut raw = BufReader::new(progress.wrap_read(raw));
        let bytes: Box<dyn Read + Send> = if raw.fill_buf()?.starts_with(&GZIP_MAGIC) {
            Box::new(MultiGzDecoder::new(raw))
        } else {
            Box::new(raw)
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Ok(Self {
            text: Box::new(BufReader::new(text)),
            next_line: 1,
            header: None,
            w3c_fields: None,
        })
    }

    /// Reads a block's worth of bytes, and then on to the end of the line.
    fn read_block(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(BLOCK_BYTES as usize + HEAD_BYTES);
        (&mut self.text).take(BLOCK_BYTES).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == BLOCK_BYTES {
            (&mut self.text).take(MAX_OVERRUN_BYTES).read_until(b'\n', &mut bytes)?;
            if !bytes.ends_with(b"\n") {
                self.text.skip_until(b'\n')?;
            }
        }
        // Spreadsheets on a Mac end lines with a bare CR.
        if !bytes.contains(&b'\n') && (bytes.len() as u64) < BLOCK_BYTES {
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let is_cut = !bytes.ends_with(b"\n");
        self.next_line += memchr::memchr_iter(b'\n', &bytes).count() as u64 + u64::from(is_cut);
        Ok(bytes)
    }
}
