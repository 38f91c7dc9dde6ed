//! Serves the console's files, which are built in. They hold no data, so they need no token.

use axum::{Router, http::header, routing::get};
use include_dir::{Dir, include_dir};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console/src");

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub fn routes() -> Router {
    routes_of(&FILES)
}

/// Returns a route for each file in the folder and in those below it.
fn routes_of(folder: &'static Dir<'static>) -> Router {
    let below = folder.dirs().map(routes_of).fold(Router::new(), Router::merge);
    folder.files().fold(below, |routes, file| {
        let name = file.path().to_string_lossy();
        let content_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => return routes,
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        let path = format!("/{}", name.trim_end_matches("index.html"));
        routes.route(&path, get(async move || (headers, file.contents())))
    })
}
