//! Finds and reads the files of a policy, and those of its tests.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use walkdir::WalkDir;

use super::problem::{Mistake, Problem, Problems};

const MAX_FILES: usize = 10_000;
/// This bounds files and folders of any kind. The folder is walked at each poll, so it must stay
/// small.
const MAX_ENTRIES: usize = 50_000;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Lists the file itself, or in order the YAML files in a folder and its subfolders. With `all`,
/// files of any name count. A folder's tests never do.
pub fn list(path: &Path, all: bool) -> Result<Vec<PathBuf>, Problem> {
    let files = find(path, |file| (all || is_yaml(file)) && !is_test(file))?;
    if files.is_empty() && !all {
        let cause = "this folder holds no .yaml or .yml file with a policy";
        return Err(Mistake::new(cause, "put a policy in it, or name a file").at(path, None));
    }
    Ok(files)
}

/// Lists the file itself, or in order the tests in a folder and its subfolders. There is at least
/// one.
pub fn list_tests(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    let files = find(path, is_test)?;
    if files.is_empty() || !path.exists() {
        let suggestion = "write cases in a file named like `weir.test.yaml`, or name their file";
        return Err(Mistake::new("there are no tests here", suggestion).at(path, None));
    }
    Ok(files)
}

/// Gives the place of a policy's tests: its own folder, or for `weir.yaml` the file `weir.test.yaml`.
pub fn tests_of(policy: &Path) -> PathBuf {
    if policy.is_dir() {
        return policy.to_owned();
    }
    let extension = policy.extension().filter(|_| is_yaml(policy)).unwrap_or("yaml".as_ref());
    policy.with_extension(format!("test.{}", extension.display()))
}

fn find(path: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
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
    if files.len() > MAX_FILES {
        let cause = format!("this folder holds more than {MAX_FILES} files to read");
        let suggestion = "put several documents in one file, with `---` between them";
        return Err(Mistake::new(cause, suggestion).at(path, None));
    }
    files.sort();
    Ok(files)
}

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|end| ["yaml", "yml"].iter().any(|yaml| end.eq_ignore_ascii_case(yaml)))
}

fn is_test(file: &Path) -> bool {
    let inner = file.file_stem().and_then(|stem| Path::new(stem).extension());
    is_yaml(file) && inner.is_some_and(|inner| inner.eq_ignore_ascii_case("test"))
}

/// Editors' scratch files and a ConfigMap's inner folders are hidden. So is the folder at the top
/// of a mounted volume that only root may read.
fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".") || name == "lost+found"
}

/// Gives each file with its text, or else the problems of all that cannot be read.
pub fn read_all(files: Vec<PathBuf>) -> Result<Vec<(PathBuf, String)>, Problems> {
    let read = files.into_iter().map(|file| read(&file).map(|text| (file, text)));
    let (texts, problems): (Vec<_>, Vec<_>) = read.partition_result();
    if problems.is_empty() { Ok(texts) } else { Err(Problems(problems)) }
}

/// Reads a text file, in UTF-8 or in the encoding that its byte order mark names.
pub fn read(file: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(file, &error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let cause = format!("this file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Mistake::new(cause, "split it into several files").at(file, None));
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
