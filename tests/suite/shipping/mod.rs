//! What is in deploy/, and the ways to install and try Weir.

mod alerts;
mod commands;
mod compose;
mod dashboard;
mod guides;
mod helm;
mod image;
mod manual;
mod meshes;
mod schema;
mod systemd;

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::support::{eventually, free_port, try_http, weir::HOME};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const WEIR: &str = env!("CARGO_BIN_EXE_weir");

/// A file of the project.
fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(ROOT).join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The documents of a YAML or JSON text.
fn documents(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap_or_else(|error| panic!("{error}"))
}

fn document(path: &str) -> Value {
    documents(&read(path)).remove(0)
}

/// None if it is not a list.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Its output, or all that it printed if it failed.
fn try_run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot start {:?}: {error}; tests/run installs it", command.get_program())
    });
    let [output_text, errors] = [output.stdout, output.stderr].map(String::from_utf8);
    let output_text = output_text.unwrap();
    if output.status.success() { Ok(output_text) } else { Err(output_text + &errors.unwrap()) }
}

fn run(command: &mut Command) -> String {
    try_run(command).unwrap_or_else(|said| panic!("{command:?} failed:\n{said}"))
}

/// With the weir under test first on the path and no `WEIR_*` variable.
fn shell(script: &str) -> Command {
    let folder = Path::new(WEIR).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("bash");
    command.env_clear().env("PATH", path).env("HOME", HOME);
    command.args(["-c", script]);
    command
}

fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

async fn until_healthy(address: &str) {
    let url = format!("http://{address}/healthcheck");
    eventually("Weir is healthy", async || {
        try_http("GET", &url, &[], b"").await.is_some_and(|it| it.status == 200)
    })
    .await;
}
