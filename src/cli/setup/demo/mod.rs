//! `weir demo`: the real service on a made-up policy, in a folder that goes when it stops.

mod traffic;

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::Path,
    process::ExitCode,
    thread,
};

use anyhow::Context;
use clap::{Args as _, FromArgMatches};

use crate::{
    api::admin::LocalToken,
    cli::{block_on, print, serve},
    id::random_id,
    policy::DEFAULT_PATH,
    server::{DEFAULT_ADMIN, DEFAULT_GRPC, Settings},
};

const POLICY: &str = include_str!("policy.yaml");

#[derive(clap::Args)]
pub struct DemoArgs {
    /// Where to serve gRPC
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_GRPC)]
    grpc: SocketAddr,

    /// Where to serve JSON and forward auth
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: SocketAddr,

    /// Where to serve the console and /metrics
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADMIN)]
    admin: SocketAddr,
}

pub fn run(args: &DemoArgs) -> anyhow::Result<ExitCode> {
    let (grpc, admin) = (check_vacant(args.grpc, "grpc")?, check_vacant(args.admin, "admin")?);
    let folder = tempfile::Builder::new().prefix("weir-demo-").tempdir()?;
    let policy = folder.path().join(DEFAULT_PATH);
    fs::write(&policy, POLICY)?;

    let token = random_id();
    // If this file cannot be written, commands need to be given the token. The link still works.
    let _for_commands = LocalToken::leave(admin, &token);
    let settings = settings_from(&[
        format!("--policy={}", policy.display()),
        format!("--data={}", folder.path().join("data").display()),
        format!("--grpc={grpc}"),
        format!("--http={}", args.http),
        format!("--admin={admin}"),
        format!("--admin-token={token}"),
        "--log-level=warn".to_owned(),
    ])?;

    let welcome = welcome(admin, &token, &policy);
    thread::spawn(move || {
        let sent = block_on(async {
            let weir = traffic::begin(grpc).await?;
            print(false, &(), &welcome)?;
            traffic::send_forever(&weir).await;
            Ok(())
        });
        sent.inspect_err(|error| tracing::error!("the demo has no traffic: {error:#}"))
    });
    serve(settings, &[])
}

/// Checks beforehand that nothing listens at the address, so that the traffic and the token never
/// go to another service there.
fn check_vacant(address: SocketAddr, flag: &str) -> anyhow::Result<SocketAddr> {
    TcpListener::bind(address).and_then(|listener| listener.local_addr()).with_context(|| {
        format!("cannot listen on {address}; choose another address with --{flag}")
    })
}

/// Reads the flags and no variable, since WEIR_REDIS would put the made-up traffic in a real store.
fn settings_from(flags: &[String]) -> Result<Settings, clap::Error> {
    let command = Settings::augment_args(clap::Command::new("demo").no_binary_name(true));
    let matches = command.mut_args(|flag| flag.env(None)).try_get_matches_from(flags)?;
    Settings::from_arg_matches(&matches)
}

fn welcome(admin: SocketAddr, token: &str, policy: &Path) -> String {
    let is_default = admin.to_string() == DEFAULT_ADMIN;
    let flag = if is_default { String::new() } else { format!(" --admin {admin}") };
    format!(
        "\
Weir is serving made-up traffic. The tenant `scraper` sends far too much. Open the console:

  http://{admin}/#token={token}

Or try these in another terminal:

  weir top{flag}
  weir tenant show initech{flag}
  weir block scraper --for 1min{flag}

An edit to {} is in force within a second.
Ctrl-C stops the demo, and nothing is kept.",
        policy.display()
    )
}
