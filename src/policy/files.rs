//! Finds and reads the files of a policy.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use walkdir::{DirEntry, WalkDir};

use super::problem::{Mistake, Problem};

const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 32;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The file itself, or a folder's YAML files in order, or with `all` every file under it. Hidden
/// ones are left out: those are editors' scratch files and a ConfigMap's inner folders.
pub fn list(path: &Path, all: bool) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        !name.starts_with('.') && (all || name.ends_with(".yaml") || name.ends_with(".yml"))
    };
    let walk = WalkDir::new(path).min_depth(1).max_depth(if all { MAX_DEPTH } else { 1 });
    let entries = walk.follow_links(all).into_iter().filter_entry(is_wanted);
    let files = entries.filter_ok(|entry| !entry.file_type().is_dir()).map_ok(DirEntry::into_path);
    let mut files: Vec<PathBuf> =
        files.take(MAX_FILES + 1).try_collect().map_err(|error| unreadable(path, &error.into()))?;
    files.sort();
    let mistake = match files.len() {
        0 if !all => Mistake::new(
            "this folder holds no .yaml or .yml file",
            "put a policy in it, or name a file",
        ),
        0..=MAX_FILES => return Ok(files),
        _ => Mistake::new(
            format!("this folder holds more than {MAX_FILES} policy files"),
            "put several domains in one file, with `---` between them",
        ),
    };
    Err(mistake.at(path, None))
}

pub fn read(file: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(file, &error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let cause = format!("this file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Mistake::new(cause, "give each domain a file of its own").at(file, None));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let mistake = Mistake::new("this is not UTF-8 text", "save the file as UTF-8");
        return Err(mistake.at(file, line.map(|index| index as u64 + 1)));
    }
    Ok(text.into_owned())
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let suggestion = match error.kind() {
        io::ErrorKind::NotFound => "check the path, or run `weir init` to write a starter policy",
        _ => "check that this user may read it",
    };
    Mistake::new(format!("cannot read it: {error}"), suggestion).at(path, None)
}
