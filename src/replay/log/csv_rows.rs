//! Reads the rows of a CSV file, each alone so that a stray quote damages only its own row.

use std::io::{Cursor, SeekFrom};

use super::fields::{FieldTarget, Fields, LineValues};
use crate::directory::rows::{CsvHeader, plain};

/// A reader of the rows under one header.
pub struct CsvRows<'a> {
    /// For each column, where its values go.
    columns: Vec<&'a [FieldTarget]>,
    /// The reader is rewound for each row, since making one costs more than reading a hundred rows.
    reader: csv::Reader<Cursor<Vec<u8>>>,
    cells: csv::StringRecord,
}

impl<'a> CsvRows<'a> {
    pub fn new(header: &CsvHeader, fields: &'a Fields) -> Self {
        let targets = |name| fields.targets(&plain(name)).unwrap_or_default();
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(header.separator);
        Self {
            columns: header.names.iter().map(targets).collect(),
            reader: builder.from_reader(Cursor::default()),
            cells: csv::StringRecord::new(),
        }
    }

    pub fn read(&mut self, row: &str, values: &mut LineValues) {
        self.split(row.as_bytes());
        for (targets, cell) in self.columns.iter().zip(&self.cells) {
            // After a space, the reader takes quotes for text.
            values.offer(targets, cell.trim().trim_matches('"'));
        }
    }

    /// Returns whether the text is one row with a cell for each column.
    pub fn is_whole(&mut self, text: &[u8]) -> bool {
        self.split(text);
        self.cells.len() == self.columns.len()
            && self.reader.position().byte() as usize >= text.trim_ascii_end().len()
    }

    fn split(&mut self, row: &[u8]) {
        row.clone_into(self.reader.get_mut().get_mut());
        let rewound = self.reader.seek_raw(SeekFrom::Start(0), csv::Position::new());
        if rewound.and_then(|()| self.reader.read_record(&mut self.cells)).is_err() {
            self.cells.clear();
        }
    }
}
