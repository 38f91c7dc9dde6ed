//! Reads CSV and JSON Lines as spreadsheets and databases export them. No message here may show a
//! key.

use std::borrow::Cow;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{
    TenantRow,
    cells::{TenantField, from_text, to_row},
    header::{CsvHeader, plain, reader},
    row::on_line,
};
use crate::policy::Mistake;

/// These are the names that each field's column may have. Where a file has several of a field's
/// names, the first wins.
const FIELDS: [(TenantField, &[&str]); 9] = [
    (TenantField::Tenant, &["tenant", "tenantid", "tenantname", "name"]),
    (TenantField::Tier, &["tier", "plan"]),
    (TenantField::Timezone, &["timezone", "tz"]),
    (TenantField::CycleDay, &["cycleday", "billingday"]),
    (TenantField::Keys, &["keys", "apikeys", "apikey", "key"]),
    (TenantField::KeyAttributes, &["keyattributes", "keyattribute", "apikeyattributes"]),
    (TenantField::Revoked, &["revokedkeys"]),
    (TenantField::Limits, &["limits", "overrides"]),
    (TenantField::OpeningBalances, &["openingbalances"]),
];
/// Files from elsewhere have these columns for things of their own, so they are no slips.
const HARMLESS: [&str; 2] = ["limit", "openingbalance"];

/// A file of tenants whose header has been read.
pub struct TenantFile<'a> {
    text: Cow<'a, str>,
    /// This is None for JSON Lines.
    csv: Option<CsvLayout>,
    pub ignored_columns: Vec<String>,
}

/// Where a CSV file's header is, and which field each of its columns holds.
struct CsvLayout {
    separator: u8,
    start: usize,
    title_lines: u64,
    columns: Vec<Option<TenantField>>,
}

/// Says which field each column holds. A name that is one slip away from a field's is an error.
fn columns(names: &[&str]) -> Result<Vec<Option<TenantField>>, Mistake> {
    let names = names.iter().map(|&name| (plain(name), name)).collect_vec();
    let mut columns = vec![None; names.len()];
    for (field, spellings) in FIELDS {
        let chosen =
            spellings.iter().find(|spelling| names.iter().any(|(name, _)| name == *spelling));
        let Some(chosen) = chosen else {
            let is_near = |name: &str| strsim::damerau_levenshtein(name, spellings[0]) == 1;
            match names.iter().find(|(name, _)| is_near(name) && !HARMLESS.contains(&&**name)) {
                Some((_, typed)) => return Err(Mistake::unknown("column", typed, [spellings[0]])),
                None => continue,
            }
        };
        let position = names.iter().positions(|(name, _)| name == chosen).exactly_one();
        let twice = |_| Mistake::new(format!("there are two columns for `{chosen}`"), "keep one");
        columns[position.map_err(twice)?] = Some(field);
    }
    Ok(columns)
}

impl<'a> TenantFile<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Mistake> {
        let (mut text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        // Excel for the Mac may end its lines with a carriage return alone.
        if !text.contains('\n') {
            text = text.replace('\r', "\n").into();
        }
        if malformed {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
            let mistake = Mistake::new("this is not UTF-8 text", "save the file as CSV in UTF-8");
            return Err(on_line(line.unwrap_or(0) as u64 + 1, mistake));
        }
        let mut table = Self { text, csv: None, ignored_columns: Vec::new() };
        let ignored = |names: &[&str], columns: &[Option<TenantField>]| {
            let unused = names
                .iter()
                .zip(columns)
                .filter(|(name, field)| field.is_none() && !name.trim().is_empty());
            unused.map(|(name, _)| name.trim().to_owned()).collect()
        };
        if table.text.trim_start().starts_with(['{', '[']) {
            if let Some((_, Ok(first))) = objects(&table.text).next() {
                let names = first.keys().map(|name| &**name).collect_vec();
                table.ignored_columns = ignored(&names, &columns(&names)?);
            }
            return Ok(table);
        }

        let names_tenant = |name: &str| FIELDS[0].1.contains(&&*plain(name));
        let Some(CsvHeader { separator, start, title_lines, names }) =
            CsvHeader::find(&table.text, names_tenant)
        else {
            return Err(Mistake::new(
                "there is no header with a `tenant` column",
                "begin the file with a line like `tenant,tier,keys`",
            ));
        };
        let names = names.iter().collect_vec();
        let columns = columns(&names).map_err(|mistake| on_line(title_lines + 1, mistake))?;
        table.ignored_columns = ignored(&names, &columns);
        table.csv = Some(CsvLayout { separator, start, title_lines, columns });
        Ok(table)
    }

    /// Reads the rows one by one. An error names its line.
    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<TenantRow, Mistake>> + Send + '_> {
        let Some(csv) = &self.csv else {
            let rows = objects(&self.text).map(|(line, object)| {
                object
                    .and_then(|object| from_object(line, object))
                    .map_err(|mistake| on_line(line, mistake))
            });
            return Box::new(rows);
        };
        let text = &self.text[csv.start..];
        let mut counted = 0;
        let mut line = csv.title_lines + 1;
        // The text is valid and any number of cells will do, so no record fails.
        let records = reader(text, csv.separator).into_records().skip(1).flatten();
        let records = records.filter(|record| record.iter().any(|cell| !cell.trim().is_empty()));
        Box::new(records.map(move |record| {
            // The reader's own count of lines stops short of any empty ones before a record.
            let after = record.position().map_or(0, |position| position.byte() as usize);
            let start = text.len() - text[after..].trim_start_matches(['\r', '\n']).len();
            line += text[counted..start].matches('\n').count() as u64;
            counted = start;
            from_record(line, &record, &csv.columns).map_err(|mistake| on_line(line, mistake))
        }))
    }
}

fn from_record(
    line: u64,
    record: &csv::StringRecord,
    columns: &[Option<TenantField>],
) -> Result<TenantRow, Mistake> {
    let has_more = record.iter().skip(columns.len()).any(|cell| !cell.trim().is_empty());
    if has_more || record.len() < columns.len() {
        return Err(Mistake::new(
            format!("this row has {} cells and the header has {}", record.len(), columns.len()),
            "give it a cell for each column, with quotes around any that holds the separator",
        ));
    }
    let cells = columns.iter().zip(record).filter_map(|(field, cell)| Some(((*field)?, cell)));
    to_row(line, cells.map(|(field, cell)| Ok((field, from_text(field, cell)?))))
}

/// Reads JSON objects, each with the line that it begins on. Brackets and commas between them are
/// skipped, so that a JSON list reads the same.
fn objects(text: &str) -> impl Iterator<Item = (u64, Result<Map<String, Value>, Mistake>)> {
    let (mut start, mut end) = (0, 0);
    let mut line = 1;
    std::iter::from_fn(move || {
        let rest =
            text[end..].trim_start_matches(|it: char| it.is_whitespace() || "[],".contains(it));
        let next = text.len() - rest.len();
        line += text[start..next].matches('\n').count() as u64;
        let mut objects = serde_json::Deserializer::from_str(rest).into_iter();
        let object = objects.next()?.map_err(|_| {
            Mistake::new(
                "this is not a JSON object",
                "write each tenant like {\"tenant\": \"acme\"}",
            )
        });
        start = next;
        end = if object.is_ok() { next + objects.byte_offset() } else { text.len() };
        Some((line, object))
    })
}

fn from_object(line: u64, object: Map<String, Value>) -> Result<TenantRow, Mistake> {
    let columns = columns(&object.keys().map(|name| &**name).collect_vec())?;
    let cells = columns.into_iter().zip(object.into_values());
    to_row(line, cells.filter_map(|(field, cell)| Some(Ok((field?, cell)))))
}
