//! `weir init`: writes a starter policy and its first test.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};

use super::setup::SCHEMA;
use crate::policy::{DEFAULT_PATH, files};

const STARTER: &str = include_str!("../../config/policy.yaml");
const STARTER_TESTS: &str = include_str!("../../config/policy.test.yaml");

#[derive(clap::Args)]
pub struct InitArgs {
    /// Where to write it
    #[arg(default_value = DEFAULT_PATH)]
    path: PathBuf,
}

pub fn run(args: &InitArgs) -> anyhow::Result<ExitCode> {
    let path = args.path.display();
    match write_new(&args.path, STARTER) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(
                "{path} already exists, and was left as it is; give another path to write a starter there"
            )
        }
        written => written.with_context(|| format!("cannot write {path}"))?,
    }
    // The starter names the schema for editors. A schema that is there already may be newer, so it
    // stays.
    let _ = write_new(&args.path.with_file_name("weir.schema.json"), SCHEMA);
    let tests = files::tests_of(&args.path);
    let written = match write_new(&tests, STARTER_TESTS) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => path.to_string(),
        written => written
            .map(|()| format!("{path} and {}", tests.display()))
            .with_context(|| format!("cannot write {}", tests.display()))?,
    };
    let flag = if args.path.as_os_str() == DEFAULT_PATH {
        String::new()
    } else {
        format!(" --policy {path}")
    };
    println!(
        "Wrote {written}. Edit the policy, then run `weir test{flag}` and `weir serve{flag}`."
    );
    Ok(ExitCode::SUCCESS)
}

/// Writes a file, and fails if it exists.
fn write_new(path: &Path, text: &str) -> io::Result<()> {
    File::create_new(path)?.write_all(text.as_bytes())
}
