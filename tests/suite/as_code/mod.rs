//! A policy that is kept in a repository: `weir test`, `weir diff`, and one domain in several files.

mod cases;
mod diff;
mod parts;
mod seeded_pairs;

use std::{fs, path::Path};

use tempfile::TempDir;
use weir::compat::Policy;

/// Makes a folder with these files, each a name and a text.
fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn parse(text: &str) -> Policy {
    Policy::parse(Path::new("weir.yaml"), text, &Default::default())
        .unwrap_or_else(|problems| panic!("{problems}\nin:\n{text}"))
}
