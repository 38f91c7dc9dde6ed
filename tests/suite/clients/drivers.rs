//! Starts the drivers, which let one file of cases use a client in any language.
//!
//! A driver is a small web server around one client. Those in other languages are in tests/clients.
//! `POST /step` takes a step of a case, and answers with a summary of its result.
//!
//! | Step | The driver |
//! | --- | --- |
//! | `connect` | Makes a new client, and a new app with that client's middleware. |
//! | `check`, `wait`, `reserve`, `refund`, `usage` | Calls the method. |
//! | `settle` | Settles the latest reservation. |
//! | `acquire` | Keeps the lease. |
//! | `release`, `drop`, `lost` | Releases the latest lease, ends its scope, or waits for its loss. |
//!
//! Any other request goes to the app. The app's own code takes a tenant, a key and a cost from
//! headers like `Verified-Tenant`, which stand for its authentication.
//!
//! | Route | The app |
//! | --- | --- |
//! | `/status/N` | Answers "hello" with that status. |
//! | `/throw` | Fails with an exception. |
//! | `/stream` | Sends "tick" until the end client leaves. |
//! | `/wait` | Sends nothing until the end client leaves. |

use serde::Deserialize;
use serde_json::Value;

use super::{Language, rust_driver};
use crate::support::{eventually, free_port, process::Process, try_http};

/// One way to use one of the clients.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum Variant {
    PythonSync,
    PythonAsgi,
    PythonFastApi,
    TypeScriptExpress,
    TypeScriptFetch,
    Go,
    Rust,
}

impl Variant {
    pub const ALL: [Self; 7] = [
        Self::PythonSync,
        Self::PythonAsgi,
        Self::PythonFastApi,
        Self::TypeScriptExpress,
        Self::TypeScriptFetch,
        Self::Go,
        Self::Rust,
    ];

    pub fn has_middleware(self) -> bool {
        self != Self::PythonSync
    }

    /// Whether its client is its own, and not that of the variant before it.
    pub fn has_own_client(self) -> bool {
        ![Self::PythonFastApi, Self::TypeScriptFetch].contains(&self)
    }
}

pub struct Driver {
    pub address: String,
    _process: Option<Process>,
}

impl Driver {
    pub async fn start(variant: Variant) -> Self {
        let (language, program, argument) = match variant {
            Variant::PythonSync => (Language::Python, "driver.py", "sync"),
            Variant::PythonAsgi => (Language::Python, "driver.py", "asgi"),
            Variant::PythonFastApi => (Language::Python, "driver.py", "fastapi"),
            Variant::TypeScriptExpress => (Language::TypeScript, "driver.mjs", "express"),
            Variant::TypeScriptFetch => (Language::TypeScript, "driver.mjs", "fetch"),
            Variant::Go => (Language::Go, "bin/driver", ""),
            Variant::Rust => return Self { address: rust_driver::start().await, _process: None },
        };
        let (mut command, port) = (language.command(program).await, free_port().to_string());
        let process = Process::start(command.args([&port, argument]), tempfile::tempdir().unwrap());
        let address = format!("127.0.0.1:{port}");
        eventually("it listens", async || std::net::TcpStream::connect(&address).is_ok()).await;
        Self { address, _process: Some(process) }
    }

    pub async fn carry_out(&self, step: &Value) -> Value {
        let url = format!("http://{}/step", self.address);
        try_http("POST", &url, &[], step.to_string().as_bytes()).await.unwrap().json()
    }
}
