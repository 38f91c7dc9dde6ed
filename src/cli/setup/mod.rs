//! The commands for trying Weir and fitting it into a shell or an editor.

mod demo;

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, print};

pub const SCHEMA: &str = include_str!("../../../config/weir.schema.json");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve made-up tenants and their traffic, to see the console at work
    #[command(after_help = "It reads no WEIR_* variable, and keeps nothing when it stops.")]
    Demo(demo::DemoArgs),
    /// Print a script that completes weir's commands in a shell
    #[command(after_help = "\
Examples:
  source <(weir completions bash)    in ~/.bashrc
  source <(weir completions zsh)     in ~/.zshrc, after compinit
  weir completions fish > ~/.config/fish/completions/weir.fish")]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Print the policy's JSON Schema, so that an editor completes it
    #[command(after_help = "\
Save it beside the policy:
  weir schema > weir.schema.json
The starter policy names it in this first line:
  # yaml-language-server: $schema=weir.schema.json")]
    Schema,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let text = match command {
        Command::Demo(args) => return demo::run(&args),
        Command::Completions { shell } => completions(shell)?,
        Command::Schema => SCHEMA.to_owned(),
    };
    print(false, &(), &text).map(|()| ExitCode::SUCCESS)
}

fn completions(shell: Shell) -> anyhow::Result<String> {
    // The script goes to a buffer first, since the generator panics if its reader leaves.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
    Ok(String::from_utf8(script)?)
}
