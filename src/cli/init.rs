//! `weir init`: writes a starter policy.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, bail};

use super::setup::SCHEMA;
use crate::policy::DEFAULT_PATH;

const STARTER: &str = include_str!("../../config/policy.yaml");

#[derive(clap::Args)]
pub struct InitArgs {
    /// Where to write it
    #[arg(default_value = DEFAULT_PATH)]
    path: PathBuf,
}

pub fn run(args: &InitArgs) -> anyhow::Result<ExitCode> {
    let path = args.path.display();
    match File::create_new(&args.path).and_then(|mut file| file.write_all(STARTER.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(
                "{path} already exists, and was left as it is; give another path to write a starter there"
            )
        }
        written => written.with_context(|| format!("cannot write {path}"))?,
    }
    // The starter names the schema for editors. A schema that is there already may be newer, so it
    // stays.
    let schema = File::create_new(args.path.with_file_name("weir.schema.json"));
    let _ = schema.and_then(|mut file| file.write_all(SCHEMA.as_bytes()));
    let flag = if args.path.as_os_str() == DEFAULT_PATH {
        String::new()
    } else {
        format!(" --policy {path}")
    };
    println!("Wrote {path}. Edit it, then run `weir serve{flag}`.");
    Ok(ExitCode::SUCCESS)
}
