//! Follows the README and the guides as a reader would, and checks that each command prints what
//! the page shows. In that output, `...` stands for anything.

use std::{collections::HashMap, fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use itertools::Itertools;
use regex_lite::{Captures, Regex};
use tempfile::TempDir;
use wildmatch::WildMatch;

use super::{ROOT, read, run, shell, try_run, until_healthy};
use crate::support::{eventually, free_port, process::Process, try_http};

/// These would build the project again or run these tests, or they need what a page leaves to its
/// reader: certificates, a Redis or a token.
const NOT_RUN: [&str; 5] =
    ["cargo install ", "tests/run", "--tls-", "weir migrate ", "$WEIR_ADMIN_TOKEN"];
/// These commands change nothing, and show a call only after a moment, so they are repeated.
const LAGGING: [&str; 4] = ["weir top", "weir tenant show", "weir doctor", "promtool query"];
const PORTS: [&str; 7] = ["3000", "6070", "8080", "8081", "8082", "9090", "10000"];

#[tokio::test]
async fn the_commands_in_the_readme_work() {
    follow("README.md").await;
}

#[tokio::test]
async fn the_tutorial_ends_with_a_429_from_envoy_in_prometheus() {
    follow("docs/guides/first-hour.md").await;
}

#[tokio::test]
async fn the_commands_in_the_jwt_guide_work() {
    follow("docs/guides/jwt.md").await;
}

#[tokio::test]
async fn the_commands_in_the_guide_to_projects_work() {
    follow("docs/guides/projects.md").await;
}

#[tokio::test]
async fn the_commands_in_the_guide_to_a_policy_in_a_repository_work() {
    follow("docs/guides/policy-as-code.md").await;
}

#[tokio::test]
async fn the_commands_in_the_guides_work() {
    for guide in [
        "budgets",
        "choosing-limits",
        "monitoring",
        "securing",
        "services",
        "support",
        "tenants",
        "webhooks",
    ] {
        follow(&format!("docs/guides/{guide}.md")).await;
    }
}

async fn follow(page: &str) {
    let mut reader = Reader::new();
    let mut outputs_checked = 0;
    for step in steps(&read(page)) {
        match step {
            Step::Save { name, text } => {
                fs::write(reader.folder.join(name), reader.with_free_ports(&text)).unwrap();
            }
            Step::Run { command, .. } if NOT_RUN.iter().any(|part| command.contains(part)) => {}
            Step::Run { command, shown } if shown.is_empty() => reader.run(&command).await,
            Step::Run { command, shown } => {
                reader.expect(&command, &shown).await;
                outputs_checked += 1;
            }
        }
    }
    assert!(outputs_checked > 0, "{page} no longer shows Weir at work");
}

/// Something that a page tells its reader to do.
enum Step {
    Save { name: String, text: String },
    Run { command: String, shown: String },
}

/// A fenced block is a file if the text before it says "Save this as `NAME`". Each line of an `sh`
/// block is a command. In a `console` block, a command follows `$` and its output comes after it.
fn steps(page: &str) -> Vec<Step> {
    let save_as = Regex::new(r"Save this as `([^`]+)`").unwrap();
    let run = |command: &str, shown: &str| Step::Run {
        command: command.split(" #").next().unwrap().trim().into(),
        shown: shown.into(),
    };
    let mut steps = Vec::new();
    for (prose, block) in page.split("```").tuples() {
        let (language, text) = block.split_once('\n').unwrap();
        let text = text.replace("\\\n", " ");
        if let Some(found) = save_as.captures(prose) {
            steps.push(Step::Save { name: found[1].into(), text });
        } else if language == "sh" {
            steps.extend(text.lines().map(|command| run(command, "")));
        } else if language == "console" {
            for part in text.strip_prefix("$ ").unwrap().split("\n$ ") {
                let (command, shown) = part.split_once('\n').unwrap_or((part, ""));
                steps.push(run(command, shown));
            }
        }
    }
    steps
}

/// A reader's machine: a home folder that also stands for the clone, and the servers started so far.
struct Reader {
    weir: Option<Process>,
    other_servers: Vec<Process>,
    home: TempDir,
    folder: PathBuf,
    /// A free port for each of those that the pages name.
    ports: HashMap<&'static str, u16>,
}

impl Reader {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        for name in ["config", "deploy", "examples"] {
            symlink(PathBuf::from(ROOT).join(name), home.path().join(name)).unwrap();
        }
        Self {
            weir: None,
            other_servers: Vec::new(),
            folder: home.path().into(),
            home,
            ports: PORTS.map(|port| (port, free_port())).into(),
        }
    }

    fn with_free_ports(&self, text: &str) -> String {
        let port = Regex::new(&format!(r"\b({})\b", PORTS.join("|"))).unwrap();
        port.replace_all(text, |found: &Captures| self.ports[&found[0]].to_string()).into_owned()
    }

    fn shell(&self, line: &str) -> Command {
        let line = self.with_free_ports(line);
        let mut command = shell(&format!("set -o pipefail; cd {:?}\n{line}", self.folder));
        command.env("HOME", self.home.path()).env("TMPDIR", self.home.path());
        for (name, port) in [("WEIR_GRPC", "8081"), ("WEIR_HTTP", "8080"), ("WEIR_ADMIN", "6070")] {
            command.env(name, format!("127.0.0.1:{}", self.ports[port]));
        }
        command
    }

    fn start(&self, line: &str) -> Process {
        Process::start(&mut self.shell(&format!("exec {line}")), tempfile::tempdir().unwrap())
    }

    /// Runs a command whose output the page does not show. A server is left running, although a
    /// Weir runs only until the next one starts.
    async fn run(&mut self, line: &str) {
        let line = line.replace("cargo run --release -- ", "weir ");
        let words = line.split(' ').collect_vec();
        match words[..] {
            ["cd", folder] => self.folder = self.home.path().join(folder.trim_start_matches("~/")),
            ["weir", "serve" | "demo", ..] => {
                drop(self.weir.take());
                // `weir demo` takes its addresses only from flags.
                let ports = "--grpc=127.0.0.1:8081 --http=127.0.0.1:8080 --admin=127.0.0.1:6070";
                self.weir = Some(self.start(&format!("{line} {ports}")));
                until_healthy(&self.with_free_ports("127.0.0.1:8080")).await;
            }
            ["python3", ..] => {
                self.other_servers.push(self.start(&line));
                let url = self.with_free_ports("http://127.0.0.1:3000/");
                let serves = async || try_http("GET", &url, &[], b"").await.is_some();
                eventually("the app serves", serves).await;
            }
            ["envoy", "-c", file] => self.start_envoy(file).await,
            ["prometheus", ..] => self.other_servers.push(self.start(&line)),
            _ => {
                // With no output to judge it by, curl must fail on a status that means failure.
                let strict = r#"curl() { command curl --fail "$@"; }"#;
                run(&mut self.shell(&format!("{strict}\n{line}")));
            }
        }
    }

    /// Envoy gets a copy of its config, with the free ports and with time enough for a busy machine.
    async fn start_envoy(&mut self, file: &str) {
        let config = self.with_free_ports(&fs::read_to_string(self.folder.join(file)).unwrap());
        let config = config.replace("timeout: 0.1s", "timeout: 20s");
        fs::write(self.folder.join("copy.yaml"), config).unwrap();
        let envoy = self.start("envoy -c copy.yaml --disable-hot-restart --concurrency 1");
        eventually("Envoy serves", async || envoy.log().contains("starting workers")).await;
        self.other_servers.push(envoy);
    }

    /// Runs a command, and compares its words with those that the page shows.
    async fn expect(&self, line: &str, shown: &str) {
        let words = |text: &str| text.split_whitespace().join(" ");
        let pattern = WildMatch::new(&words(shown).replace("...", "*"));
        let lags = LAGGING.iter().any(|command| line.starts_with(command));
        eventually(&format!("`{line}` prints what the page shows"), async || {
            let (Ok(said) | Err(said)) = try_run(&mut self.shell(line));
            let matches = pattern.matches(&words(&said));
            assert!(matches || lags, "`{line}` printed:\n{said}");
            matches
        })
        .await;
    }
}
