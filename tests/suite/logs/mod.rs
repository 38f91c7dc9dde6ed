//! `weir replay` and `weir suggest`.

mod files;
mod formats;
mod gateways;
mod lines;
mod parity;
mod replay;
mod suggest;

use std::{fs, path::Path, process::Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::weir::command;

/// 2027-03-10 12:00:00 UTC.
const NOON: u64 = 1_804_680_000_000;

/// A folder to run the commands in.
struct Desk(TempDir);

struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Desk {
    /// With this policy for domain `api`, in weir.yaml.
    fn new(policy: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("weir.yaml", format!("domain: api\n{policy}"));
        desk
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// With `␣` for a space inside an argument, and `< FILE` at the end for standard input.
    fn run(&self, line: &str) -> Ran {
        let (line, input) = line.split_once(" < ").map_or((line, None), |it| (it.0, Some(it.1)));
        let open = |name| fs::File::open(self.0.path().join(name)).unwrap().into();
        let output = command()
            .args(line.split_whitespace().map(|word| word.replace('␣', " ")))
            .current_dir(&self.0)
            .stdin(input.map_or_else(Stdio::null, open))
            .output()
            .unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    fn json(&self, line: &str) -> Value {
        let (name, rest) = line.split_once(' ').unwrap();
        let ran = self.run(&format!("{name} --json {rest}"));
        assert_eq!(ran.code, 0, "{line}: {}", ran.err);
        serde_json::from_str(&ran.out).unwrap()
    }

    /// What a command that must fail says.
    fn error(&self, line: &str) -> String {
        let ran = self.run(line);
        assert!(ran.code != 0 && ran.out.is_empty(), "{line}: {}", ran.out);
        ran.err
    }

    /// Of a replay with these arguments, in the order of time.
    fn decisions(&self, arguments: &str) -> Vec<Value> {
        self.json(&format!("replay --decisions decisions.jsonl {arguments}"));
        let lines = self.read("decisions.jsonl");
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Returns `--format` with this text, as `Desk::run` takes it.
fn format_flag(text: &str) -> String {
    format!("--format {}", text.replace([' ', '\n'], "␣"))
}

/// Lines of JSON: so many calls with these fields, so far apart, from so long after noon.
fn calls(fields: &str, count: u64, gap: u64, start: u64) -> String {
    (0..count).map(|call| format!("{{\"ts\":{},{fields}}}\n", NOON + start + call * gap)).collect()
}

/// One field of each item of a list, as text.
fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, name: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    rows.into_iter().map(|row| text(&row[name])).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// What examples/sample_log.rs writes.
fn generated(arguments: &str) -> Vec<u8> {
    let program = Path::new(env!("CARGO_BIN_EXE_weir")).with_file_name("examples/sample_log");
    let output = std::process::Command::new(program).args(arguments.split_whitespace()).output();
    output.expect("tests/run builds the examples").stdout
}
