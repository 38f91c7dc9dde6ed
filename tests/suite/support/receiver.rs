//! A receiver of webhooks.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::NamedTempFile;
use weir::webhooks::Secrets;

use super::eventually;

/// One try to send a webhook.
#[derive(Clone)]
pub struct Post {
    pub id: String,
    pub body: Value,
    pub path: String,
    is_signed: bool,
}

pub struct WebhookReceiver {
    /// It answers with this status, or with 0 never.
    pub status: Arc<AtomicU16>,
    posts: Arc<Mutex<Vec<Post>>>,
    flags: [String; 2],
    _secret: NamedTempFile,
}

impl WebhookReceiver {
    pub async fn start() -> Self {
        let secret = NamedTempFile::new().unwrap();
        fs::write(&secret, "whsec_hushhushhushhushhushhushhushhush\n").unwrap();
        let secrets = Arc::new(Secrets::read(secret.path()).unwrap());
        let (status, posts) = (Arc::new(AtomicU16::new(204)), Arc::<Mutex<Vec<Post>>>::default());
        let (chosen, received) = (Arc::clone(&status), Arc::clone(&posts));
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let [id, time, signature] = ["id", "timestamp", "signature"]
                .map(|name| headers[format!("webhook-{name}")].to_str().unwrap().to_owned());
            let is_signed = signature == secrets.sign(&id, time.parse().unwrap(), &body);
            let status = StatusCode::from_u16(chosen.load(SeqCst));
            let (body, path) = (serde_json::from_str(&body).unwrap(), uri.path().into());
            received.lock().push(Post { id, body, path, is_signed });
            match status {
                Ok(status) => (status, [("location", "/elsewhere")]),
                Err(_) => std::future::pending().await,
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let flags = [
            format!("--webhook=http://{}/hush", listener.local_addr().unwrap()),
            format!("--webhook-secret-file={}", secret.path().display()),
        ];
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(answer)).await });
        Self { status, posts, flags, _secret: secret }
    }

    /// The flags with which `weir serve` sends its webhooks here.
    pub fn flags(&self) -> [&str; 2] {
        self.flags.each_ref().map(String::as_str)
    }

    /// All tries so far, each of which must be signed.
    pub fn posts(&self) -> Vec<Post> {
        let posts = self.posts.lock().clone();
        assert!(posts.iter().all(|post| post.is_signed));
        posts
    }

    pub async fn until_it_has(&self, count: usize) -> Vec<Post> {
        eventually(&format!("{count} webhooks come"), async || self.posts().len() >= count).await;
        self.posts()
    }
}
