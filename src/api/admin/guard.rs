//! Lets a request in only if its admin token allows it.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    Admin,
    request::{ApiError, is_change},
    self_service,
    tokens::{AdminUser, Role, WRONG_TOKEN_GAP},
};
use crate::{
    compat::{AnyDomain, Policy},
    policy::lowercase,
};

/// This route changes nothing. It is a POST because what is sought may be an API key, which no URL
/// may hold.
pub const SEARCH_PATH: &str = "/search";
/// This header of an answer names the regions that are cut off, or have never been heard.
pub const MISSING_REGIONS: &str = "weir-missing-regions";
pub const API_IS_OFF: &str = "the admin API is off, since its port is not on loopback and has no token; \
                   give `weir serve` --admin-token or --admin-tokens";

/// Checks the request's token. That is in a header, which no other web page can make a browser
/// send.
pub async fn guard(
    State(admin): State<Arc<Admin>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if admin.tokens.is_empty() {
        return Err(ApiError::new(StatusCode::FORBIDDEN, API_IS_OFF));
    }
    let authorization = request.headers().get(header::AUTHORIZATION);
    let credentials = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let Some(user) = token.and_then(|(_, token)| admin.tokens.find(token)) else {
        if token.is_some() && !admin.tokens.may_guess() {
            tokio::time::sleep(WRONG_TOKEN_GAP).await;
            let cause = "the admin token is wrong, and too many wrong ones have been tried";
            let error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, cause);
            return Ok(([(header::RETRY_AFTER, WRONG_TOKEN_GAP.as_secs())], error).into_response());
        }
        let error = ApiError::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong");
        return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response());
    };
    let (method, path) = (request.method(), request.uri().path());
    let refusal = match user.role {
        Role::Full => None,
        Role::Read => {
            (is_change(method) && path != SEARCH_PATH).then_some("this token may only read")
        }
        Role::SelfService => {
            (!self_service::may_use(method, path)).then_some(self_service::MAY_ONLY)
        }
    };
    if let Some(cause) = refusal {
        return Err(ApiError::new(StatusCode::FORBIDDEN, cause));
    }
    request.extensions_mut().insert(user);
    let missing = Some(admin.missing_regions().join(", ")).filter(|names| !names.is_empty());
    // The handler has a task of its own, so that a caller that leaves cannot cut a change short.
    let response = tokio::spawn(next.run(request)).await?;
    let headers =
        [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, missing.map(|names| [(MISSING_REGIONS, names)]), response).into_response())
}

impl AdminUser {
    /// Says whether the user may know of this domain.
    pub fn sees(&self, domain: &str) -> bool {
        self.domain.as_deref().is_none_or(|own| lowercase(own) == lowercase(domain))
    }

    /// Finds the domain that a request is about. For a token that is narrowed to one, no error
    /// tells which others there are.
    pub fn choose_domain<'a>(
        &self,
        policy: &'a Policy,
        asked: Option<&str>,
    ) -> Result<&'a AnyDomain, ApiError> {
        let Some(own) = self.domain.as_deref() else {
            let chosen = policy.choose_domain(asked);
            return chosen.map_err(|mistake| ApiError::new(StatusCode::NOT_FOUND, mistake));
        };
        if asked.is_some_and(|asked| !self.sees(asked)) {
            let cause = format!("this token is only for the domain `{own}`");
            return Err(ApiError::new(StatusCode::FORBIDDEN, cause));
        }
        policy.domain(own).ok_or_else(|| {
            let cause = format!("this token is for the domain `{own}`, which the policy lacks");
            ApiError::new(StatusCode::NOT_FOUND, cause)
        })
    }
}
