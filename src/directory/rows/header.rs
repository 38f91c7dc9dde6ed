//! Finds the header and the separator of a CSV file.

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be among this many lines at the top.
const MAX_TITLE_LINES: usize = 20;

/// Reduces a column's name to its letters and digits, in lower case.
pub fn plain(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Reads every line as a record, with any number of cells.
pub(super) fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

/// The line of a CSV file that names its columns.
pub struct CsvHeader {
    pub separator: u8,
    /// The header begins at this byte of the text.
    pub start: usize,
    /// This many lines stand above it.
    pub title_lines: u64,
    pub names: csv::StringRecord,
}

impl CsvHeader {
    /// Finds the first line with a wanted name, and splits it by the separator that gives it the
    /// most columns.
    pub fn find(text: &str, is_wanted: impl Fn(&str) -> bool) -> Option<Self> {
        let mut start = 0;
        for (title_lines, line) in (0..).zip(text.split_inclusive('\n').take(MAX_TITLE_LINES)) {
            let headers = SEPARATORS.map(|separator| {
                let names = reader(line, separator).records().find_map(Result::ok);
                Self { separator, start, title_lines, names: names.unwrap_or_default() }
            });
            let headers = headers.into_iter().filter(|header| header.names.iter().any(&is_wanted));
            if let Some(header) = headers.rev().max_by_key(|header| header.names.len()) {
                return Some(header);
            }
            start += line.len();
        }
        None
    }
}
