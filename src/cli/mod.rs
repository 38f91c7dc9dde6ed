//! The `weir` command.
//!
//! Arguments and environment variables come in. Each subcommand has a file or a folder here, and
//! text or JSON goes out with an exit code.

mod admin;
mod check;
mod diff;
mod explain;
mod init;
mod logs;
mod migrate;
mod setup;
mod test;
mod validate;

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{ArgAction, Parser, Subcommand, builder::BoolishValueParser};

use crate::{
    compat::{FormatSettings, Policy, variables},
    policy::Problems,
    server, telemetry,
    tls::ClientFiles,
};

const MAX_TENANTS_BYTES: u64 = 256 << 20;

/// An exact, fast rate-limit decision service for Envoy and microservices
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    max_term_width = 100,
    mut_subcommands = |command| command.mut_args(lenient_switch),
    after_help = "\
To begin:
  weir init                  write a starter policy
  weir serve                 serve it
  weir check tenant=acme     make a call, from another terminal"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented starter policy and a first test, never over a file
    Init(init::InitArgs),
    /// Check a policy, and name each mistake with its file and line
    #[command(after_help = "Exits with 0 if the policy is valid, and with 1 if it is not.")]
    Validate(validate::ValidateArgs),
    /// Run a policy's test cases on a moved clock, with no service
    #[command(after_help = "\
Exits with 0 if all cases pass, and with 1 otherwise.

Examples:
  weir test
  weir test --policy policies/ --untested
  weir test login.test.yaml --policy policies/")]
    Test(test::TestArgs),
    /// Say what changes between two policies, and mark what loses usage or overrides
    #[command(after_help = "\
Exits with 0, with 1 where --fail-on says so, and with 2 on an error.

Examples:
  weir diff weir.yaml new.yaml
  weir diff <(git show main:weir.yaml) weir.yaml --fail-on loss")]
    Diff(diff::DiffArgs),
    /// Answer rate-limit calls over gRPC and HTTP
    #[command(after_help = "\
Examples:
  weir serve
  weir serve --policy policies/ --redis redis://redis-1,redis://redis-2 --grpc 0.0.0.0:8081")]
    Serve(Box<server::Settings>),
    /// Make one real call to a running service
    #[command(after_help = "\
Exits with 0 if the call is allowed, 1 if it is refused, and 2 on an error.

Examples:
  weir check tenant=acme method=POST path=/v1/login
  weir check remote_address=192.0.2.1 --hits 0")]
    Check(check::CheckArgs),
    /// Show the client, tier and limits that a call would get, with no service
    #[command(after_help = "\
Examples:
  weir explain tenant=acme tier=pro
  weir explain api_key=k-acme-1 method=POST path=/v1/exports")]
    Explain(explain::ExplainArgs),
    #[command(flatten)]
    Admin(admin::AdminCommand),
    /// Move the tenants and exceptions in a data folder to another store
    #[command(after_help = "\
Examples:
  weir migrate --data ./weir-data --redis redis://redis-1
  weir migrate --data ./weir-data --redis redis://redis-1 --redis-prefix v2
  weir migrate --data ./weir-data        from Redis to the embedded store")]
    Migrate(Box<migrate::MigrateArgs>),
    #[command(flatten)]
    Logs(logs::LogCommand),
    #[command(flatten)]
    Setup(setup::Command),
}

/// The flags that envoyproxy/ratelimit's variables are turned into, when Weir runs under its name.
#[derive(Parser)]
#[command(name = "ratelimit", mut_args = lenient_switch)]
struct ServeFlags {
    #[command(flatten)]
    settings: server::Settings,
}

/// Lets a switch's variable be 1, yes or on.
fn lenient_switch(flag: clap::Arg) -> clap::Arg {
    match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
        _ => flag,
    }
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let command = (!variables::runs_as_ratelimit()).then(|| Cli::parse().command);
    // For `check`, 1 means refused, and for `diff` that it has found a change.
    let failure = if matches!(command, Some(Command::Check(_) | Command::Diff(_))) { 2 } else { 1 };
    let result = match command {
        Some(Command::Init(args)) => init::run(&args),
        Some(Command::Validate(args)) => validate::run(&args),
        Some(Command::Test(args)) => block_on(test::run(args)),
        Some(Command::Diff(args)) => diff::run(&args),
        Some(Command::Explain(args)) => explain::run(&args),
        Some(Command::Check(args)) => block_on(check::run(args)),
        Some(Command::Admin(command)) => block_on(admin::run(command)),
        Some(Command::Migrate(args)) => block_on(migrate::run(*args)),
        Some(Command::Logs(command)) => logs::run(command),
        Some(Command::Setup(command)) => setup::run(command),
        Some(Command::Serve(settings)) => serve(*settings, &[]),
        None => variables::settings()
            .and_then(|ServeFlags { settings }| serve(settings, &variables::ignored_variables())),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(failure)
    })
}

/// Starts the log, warns of the `ignored` variables, and serves until a signal comes.
fn serve(mut settings: server::Settings, ignored: &[String]) -> anyhow::Result<ExitCode> {
    settings.format.free_refusals |= variables::wants_free_refusals()?;
    telemetry::logs::start(settings.log_format, settings.log_level);
    if !ignored.is_empty() {
        tracing::warn!(target: telemetry::logs::ALWAYS, "these variables have no effect: {}", ignored.join(", "));
    }
    block_on(server::serve(settings)).map(|()| ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // This does not wait for a worker that missed its deadline, or for a name look-up that hangs.
    runtime.shutdown_background();
    result
}

/// Prints `text`, or `value` as JSON. A reader that has left, like `head`, is no error.
fn print(as_json: bool, value: &impl serde::Serialize, text: &str) -> anyhow::Result<()> {
    let output = if as_json { &serde_json::to_string_pretty(value)? } else { text.trim_end() };
    match writeln!(io::stdout(), "{output}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// The flags of `serve` that decide whether a policy loads.
#[derive(clap::Args)]
struct LoadArgs {
    /// Read every file under the folder, whatever its name
    #[arg(long, env = "WEIR_ALL_FILES")]
    all_files: bool,

    /// Let several files add to one domain in envoyproxy/ratelimit's format
    #[arg(long, env = "WEIR_MERGE_DOMAINS")]
    merge_domains: bool,
}

impl LoadArgs {
    fn load(&self, path: &Path) -> Result<Policy, Problems> {
        let Self { all_files, merge_domains } = *self;
        Policy::load(
            path,
            &FormatSettings { all_files, merge_domains, ..FormatSettings::default() },
        )
    }
}

/// Reads a file of tenants, such as `weir tenant export` prints.
fn read_tenants(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_TENANTS_BYTES + 1).read_to_end(&mut bytes)?;
    let max_mib = MAX_TENANTS_BYTES >> 20;
    anyhow::ensure!(bytes.len() as u64 <= MAX_TENANTS_BYTES, "it is larger than {max_mib} MiB");
    Ok(bytes)
}

fn parse_attribute(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write KEY=VALUE, like tenant=acme".to_owned())
}

#[derive(clap::Args)]
pub struct TlsArgs {
    /// Who signed the service's certificate [default: the system's authorities]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// The certificate to show the service
    #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsArgs {
    fn files(&self) -> ClientFiles {
        ClientFiles::new(&self.tls_ca, &self.tls_cert, &self.tls_key)
    }
}
