//! Imports and exports tenants as the rows of a CSV or JSON Lines file.
//!
//! A file's bytes come in, and checked rows go out, which a draft can apply. For an export, entries
//! come in and the bytes of a file go out.

mod cells;
mod check;
mod header;
mod read;
mod row;
mod write;

pub use self::{
    cells::NULLS,
    check::{check, index},
    header::{CsvHeader, plain},
    read::TenantFile,
    row::TenantRow,
    write::{ExportFormat, OpeningBalances, guarded, write},
};
