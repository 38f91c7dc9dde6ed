//! The policies in the manual load, and the README's commands do what it shows.

use std::{fs, os::unix::fs::symlink, path::Path};

use itertools::Itertools;
use weir::compat::{FormatSettings, Policy};
use wildmatch::WildMatch;

use super::{ROOT, documents, free_address, read, schema, shell, try_run, until_healthy};
use crate::support::process::Process;

/// Commands that would build the project again, run these tests, or need an engine or a cluster.
const NOT_RUN: [&str; 6] = ["cargo install ", "tests/run", ".ci/run", "docker ", "helm ", "git "];
const PORTS: [(&str, &str); 3] =
    [("grpc", "127.0.0.1:8081"), ("http", "127.0.0.1:8080"), ("admin", "127.0.0.1:6070")];

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

#[test]
fn every_policy_in_the_manual_loads_and_fits_the_schema() {
    let pages = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|it| it.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|end| end == "md"));
    let mut loaded = 0;
    for path in pages.chain(["README.md".into()]) {
        let page = read(&path);
        for (_, yaml) in blocks(&page).filter(|&(language, _)| language == "yaml") {
            let first = documents(yaml).remove(0);
            if !first.as_object().is_some_and(|it| it.keys().any(|it| schema::is_a_policy_key(it)))
            {
                continue;
            }
            // An excerpt may leave out the domain, and nothing else that it needs.
            let domain = if first.get("domain").is_some() { "" } else { "domain: api" };
            let policy = format!("{domain}\n{}", itertools::join(dedented(yaml), "\n"));
            Policy::parse(&path, &policy, &FormatSettings::default())
                .unwrap_or_else(|problems| panic!("{problems}\nin this block:\n{policy}"));
            for native in documents(&policy).iter().filter(|it| it.get("descriptors").is_none()) {
                schema::validate(native).unwrap_or_else(|said| panic!("{path:?}: {said}"));
            }
            loaded += 1;
        }
    }
    assert!(loaded >= 3, "only {loaded} policies were found");
}

/// A block in a list is indented.
fn dedented(block: &str) -> impl Iterator<Item = &str> {
    let indent = &block[..block.len() - block.trim_start_matches(' ').len()];
    block.lines().map(move |line| line.strip_prefix(indent).unwrap_or(line))
}

/// Each command, and what is shown as its output.
fn commands(page: &str) -> Vec<(String, Vec<String>)> {
    let mut commands: Vec<(String, Vec<String>)> = Vec::new();
    for (language, block) in blocks(page).filter(|(it, _)| ["sh", "console"].contains(it)) {
        for line in dedented(&block.replace("\\\n", " ")).filter(|it| !it.trim().is_empty()) {
            match if language == "sh" { Some(line) } else { line.strip_prefix("$ ") } {
                Some(command) => commands.push((command.into(), Vec::new())),
                None => commands.last_mut().unwrap().1.push(line.into()),
            }
        }
    }
    commands
}

/// In order and in one folder, on free ports. A `weir serve` or `weir demo` runs until the next.
/// In output that is shown, `...` stands for anything.
#[tokio::test]
async fn the_commands_in_the_readme_work() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["config", "deploy", "examples"] {
        symlink(Path::new(ROOT).join(name), folder.path().join(name)).unwrap();
    }
    let addresses = PORTS.map(|(flag, written)| (flag, written, free_address()));
    let cargo_run = regex_lite::Regex::new(r"cargo run( -\S+)*? -- ").unwrap();
    let (mut service, mut outputs_checked) = (None, 0);

    for (written, shown) in commands(&read("README.md")) {
        let line = cargo_run.replace(written.split(" #").next().unwrap(), "weir ").into_owned();
        if NOT_RUN.iter().any(|command| line.contains(command)) {
            continue;
        }
        let line = addresses.iter().fold(line, |line, (_, from, to)| line.replace(from, to));
        if line.starts_with("weir serve") || line.starts_with("weir demo") {
            let free = addresses.iter().filter(|(flag, ..)| !line.contains(&format!("--{flag} ")));
            let flags = free.map(|(flag, _, address)| format!("--{flag}={address}")).join(" ");
            let script = format!("cd {:?} && exec {line} {flags}", folder.path());
            drop(service.take());
            service = Some(Process::start(&mut shell(&script), tempfile::tempdir().unwrap()));
            until_healthy(&addresses[1].2).await;
            continue;
        }

        // With no output to judge it by, curl must fail on a status that means failure.
        let strict = if shown.is_empty() { r#"curl() { command curl --fail "$@"; }"# } else { "" };
        let mut command = shell(&format!("set -o pipefail\n{strict}\n{line}"));
        command.envs(addresses.iter().map(|it| (format!("WEIR_{}", it.0.to_uppercase()), &it.2)));
        match try_run(command.current_dir(&folder)) {
            Err(said) if shown.is_empty() => panic!("`{written}` failed:\n{said}"),
            Ok(_) if shown.is_empty() => {}
            Ok(said) | Err(said) => {
                let lines = said.lines().map(str::trim_end).filter(|it| !it.is_empty()).join("\n");
                let pattern = WildMatch::new(&shown.join("\n").replace("...", "*"));
                assert!(pattern.matches(&lines), "`{written}` printed:\n{said}");
                outputs_checked += 1;
            }
        }
    }
    assert!(service.is_some() && outputs_checked > 0, "the README no longer shows Weir at work");
}
