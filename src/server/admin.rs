//! Decides who may use the admin port.

use std::{
    io::{IsTerminal, stderr},
    path::Path,
    sync::Arc,
};

use super::{listener::ListenAddress, settings::Settings, source::files::FileWatch};
use crate::api::admin::{LocalToken, Tokens};

/// The tokens that the admin port takes.
pub struct AdminAccess {
    pub tokens: Arc<Tokens>,
    /// What the log says of the console, where the token was made here.
    pub console: Option<String>,
    /// The file that holds a token that was made here, for commands on this machine to find.
    pub file: Option<LocalToken>,
}

impl AdminAccess {
    /// With no token given, one is made for a port on loopback. Any other port gets none.
    pub fn new(
        settings: &Settings,
        address: &ListenAddress,
        has_tls: bool,
    ) -> anyhow::Result<Self> {
        let mut tokens = Tokens::default();
        if let Some(token) = &settings.admin_token {
            tokens.add_full("admin", token)?;
        }
        if let Some(file) = &settings.admin_tokens {
            let tokens = follow_file(tokens, file)?;
            return Ok(Self { tokens, console: None, file: None });
        }
        let address = match address {
            ListenAddress::Tcp(address) if address.ip().is_loopback() && tokens.is_empty() => {
                *address
            }
            _ => return Ok(Self { tokens: tokens.into(), console: None, file: None }),
        };
        let token = crate::id::random_id();
        tokens.add_full("local", &token)?;
        let file = LocalToken::leave(address, &token).inspect_err(|error| {
            tracing::warn!(
                "the admin token cannot be left for commands, so give --admin-token: {error}"
            );
        });
        let scheme = if has_tls { "https" } else { "http" };
        // A log that is kept may be read by people who may not change limits.
        let console = if stderr().is_terminal() {
            format!("{scheme}://{address}/#token={token}")
        } else {
            format!("`weir console --admin {scheme}://{address}` prints its link")
        };
        Ok(Self { tokens: tokens.into(), console: Some(console), file: file.ok() })
    }
}

/// Adds the tokens of a file, and takes them again whenever it changes.
fn follow_file(tokens: Tokens, file: &Path) -> anyhow::Result<Arc<Tokens>> {
    let (tokens, watch) = (Arc::new(tokens), FileWatch::new(file));
    tokens.load_file(file)?;
    // A pipe can be read only once.
    if file.is_file() {
        let tokens = Arc::clone(&tokens);
        watch.follow("weir-tokens", move |file| match tokens.load_file(file) {
            Ok(count) => tracing::info!(tokens = count, "the admin tokens are reloaded"),
            Err(error) => {
                tracing::error!(
                    "the admin tokens did not load, so the last good ones stay: {error:#}"
                );
            }
        })?;
    }
    Ok(tokens)
}
