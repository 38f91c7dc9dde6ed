//! The clients in all four languages, against the real service.

mod cases;
mod drivers;
mod openapi;
mod packages;
mod rust;
mod rust_driver;
mod server;

use std::{env, path::PathBuf, process::Command, sync::OnceLock};

use crate::support::process::output_of;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A language whose client is installed from its package.
#[derive(Clone, Copy)]
enum Language {
    Python,
    TypeScript,
    Go,
}

impl Language {
    /// Gives the folder in which the package is installed. The first test that asks installs it.
    async fn project(self) -> PathBuf {
        static INSTALLED: [OnceLock<String>; 3] = [const { OnceLock::new() }; 3];
        let name = ["python", "typescript", "go"][self as usize];
        let install =
            move || output_of(Command::new(format!("{ROOT}/tests/clients/install")).arg(name));
        let install_once = move || _ = INSTALLED[self as usize].get_or_init(install);
        tokio::task::spawn_blocking(install_once).await.unwrap();
        [ROOT, "target/clients", name].iter().collect()
    }

    /// Makes the command that runs a program of the project.
    async fn command(self, program: &str) -> Command {
        let program = self.project().await.join(program);
        let mut command = match self {
            Self::Python => python(),
            Self::TypeScript => Command::new("node"),
            Self::Go => return Command::new(program),
        };
        command.arg(program);
        command
    }
}

fn python() -> Command {
    Command::new(env::var("WEIR_TEST_PYTHON").expect("tests/run sets up Python"))
}
