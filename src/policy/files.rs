//! Finds and reads the files of a policy.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::problem::{Mistake, Problem};

const MAX_FILES: usize = 10_000;
/// This bounds files and folders of any kind. The folder is walked at each poll, so it must stay
/// small.
const MAX_ENTRIES: usize = 50_000;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Lists the file itself, or in order the YAML files in a folder and its subfolders. With `all`,
/// files of any name count.
pub fn list(path: &Path, all: bool) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_wanted = |file: &Path| all || is_yaml(file);
    let walk = WalkDir::new(path).min_depth(1).follow_links(true).into_iter();
    let mut files = Vec::new();
    for (count, entry) in walk.filter_entry(|entry| !is_hidden(entry.path())).enumerate() {
        if count == MAX_ENTRIES {
            let cause = format!("this folder holds more than {MAX_ENTRIES} files and folders");
            return Err(Mistake::new(cause, "give the policy a folder of its own").at(path, None));
        }
        match entry {
            Ok(entry) if entry.file_type().is_dir() || !is_wanted(entry.path()) => {}
            Ok(entry) => files.push(entry.into_path()),
            Err(error) => {
                // A link that leads nowhere matters only if it is named like a policy.
                let place = error.path().unwrap_or(path).to_owned();
                if place.is_dir() || is_wanted(&place) && !is_hidden(&place) {
                    return Err(unreadable(&place, &error.into()));
                }
            }
        }
    }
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

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|end| ["yaml", "yml"].iter().any(|yaml| end.eq_ignore_ascii_case(yaml)))
}

/// Editors' scratch files and a ConfigMap's inner folders are hidden. So is the folder at the top
/// of a mounted volume that only root may read.
fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".") || name == "lost+found"
}

/// Reads a text file, in UTF-8 or in the encoding that its byte order mark names.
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
