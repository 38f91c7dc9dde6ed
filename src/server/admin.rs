//! Decides who may use the admin port.

use super::{listener::Address, settings::Settings};
use crate::api::admin::{LocalToken, Tokens};

pub struct Access {
    pub tokens: Tokens,
    /// With its token in it, where that was made here.
    pub console: Option<String>,
    pub file: Option<LocalToken>,
}

impl Access {
    /// With no token given, one is made for a port on loopback. Any other port gets none.
    pub fn new(settings: &Settings, address: &Address, has_tls: bool) -> anyhow::Result<Self> {
        let mut tokens = Tokens::default();
        if let Some(token) = &settings.admin_token {
            anyhow::ensure!(!token.trim().is_empty(), "the admin token is empty");
            tokens.add_full("admin", token);
        }
        if let Some(file) = &settings.admin_tokens {
            tokens.add_file(file)?;
        }
        let address = match address {
            Address::Tcp(address) if address.ip().is_loopback() && tokens.is_empty() => *address,
            _ => return Ok(Self { tokens, console: None, file: None }),
        };
        let token = crate::client::random_id();
        tokens.add_full("local", &token);
        let file = LocalToken::leave(address, &token).inspect_err(|error| {
            tracing::warn!(
                "commands will need WEIR_ADMIN_TOKEN, since it cannot be left for them: {error}"
            );
        });
        let scheme = if has_tls { "https" } else { "http" };
        Ok(Self {
            tokens,
            console: Some(format!("{scheme}://{address}/#token={token}")),
            file: file.ok(),
        })
    }
}
