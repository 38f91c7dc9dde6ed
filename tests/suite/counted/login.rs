//! The guide to protecting a login, on real Envoy.

use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;

use crate::{
    envoy::start_envoy_with,
    support::{
        HttpAnswer, eventually,
        gateway::{DEPLOY, Gateway},
        try_http,
        weir::Weir,
    },
};

const FORM: &str = "application/x-www-form-urlencoded";

/// Envoy and Weir on the shipped files, with the test as the load balancer.
struct Site {
    envoy: Gateway,
    weir: Weir,
}

impl Site {
    async fn start() -> Self {
        let replicas = [Weir::start("", &["--policy", &format!("{DEPLOY}/login.yaml")]).await];
        let edit = |config: String| config.replace("trusted_hops: 0", "trusted_hops: 1");
        let envoy = start_envoy_with("login.yaml", &replicas, edit, &[]).await;
        let [weir] = replicas;
        Self { envoy, weir }
    }

    /// Posts a body of this type from an address. The app answers with `status`.
    async fn post(&self, from: &str, [path, kind, body]: [&str; 3], status: &str) -> HttpAnswer {
        let headers = [
            ("x-forwarded-for", from),
            ("content-type", kind),
            ("x-answer-with", status),
            ("x-request-id", "always-the-same"),
        ];
        let headers = headers.map(|(name, value)| (name, value.as_bytes()));
        let url = format!("http://127.0.0.1:{}{path}", self.envoy.port);
        try_http("POST", &url, &headers, body.as_bytes()).await.unwrap()
    }

    async fn log_in(&self, from: &str, account: &str, status: &str) -> HttpAnswer {
        self.post(from, ["/login", FORM, &format!("username={account}&password=x")], status).await
    }

    /// Makes guesses, each from an address at an account. Returns how many reached the app, and
    /// the limit that refused the last.
    async fn guess(&self, guesses: impl Iterator<Item = (String, String)>) -> (usize, String) {
        let mut answers = Vec::new();
        for (from, account) in guesses {
            answers.push(self.log_in(&from, &account, "401").await);
        }
        let limit = answers.last().unwrap().json()["limit"].as_str().unwrap().into();
        (answers.iter().filter(|answer| answer.status == 401).count(), limit)
    }

    /// Says how much an address has used of its limit `address`.
    async fn failures_of(&self, address: &str) -> u64 {
        let client = self.weir.api(&format!("GET clients/{address}"), "").await.unwrap().json();
        let limit = client["limits"].as_array().unwrap().iter().find(|it| it["name"] == "address");
        limit.unwrap()["usage"]["used"].as_u64().unwrap()
    }
}

#[tokio::test]
async fn a_login_is_protected_by_account_address_and_network() {
    let site = Site::start().await;
    for _ in 0..7 {
        let answer = site.log_in("192.0.2.1", "ann", "200").await;
        assert_eq!((answer.status, answer.number("x-ratelimit-remaining")), (200, None));
        eventually("the hit is back", async || site.failures_of("192.0.2.1").await == 0).await;
    }
    parallel_guesses_do_not_pass(&site).await;
    a_client_that_leaves_is_counted(&site).await;
    an_unclear_account_is_refused(&site).await;

    let spellings = ["bob", "BOB", "b%6Fb", "+bob+"].into_iter().cycle().take(7);
    let at_one = spellings.map(|account| ("192.0.2.2".into(), account.into()));
    assert_eq!(site.guess(at_one).await, (5, "guesses".into()));
    let from_one = (0..22).map(|n| ("192.0.2.3".into(), format!("%D0%AF{n}")));
    assert_eq!(site.guess(from_one).await, (20, "address".into()));
    let from_many = (0..32).map(|n| (format!("10.0.{n}.1"), "carol".into()));
    assert_eq!(site.guess(from_many).await, (30, "account".into()));
    let spread = (0..102).map(|n| (format!("198.51.100.{n}"), format!("user{n}")));
    assert_eq!(site.guess(spread).await, (100, "network".into()));

    // The owner of an account gets in while another address is kept out of it.
    assert_eq!(site.log_in("203.0.113.1", "bob", "200").await.status, 200);
    site.weir.tell("reset 192.0.2.2");
    assert_eq!(site.log_in("192.0.2.2", "bob", "200").await.status, 200);
}

async fn parallel_guesses_do_not_pass(site: &Site) {
    let answers = join_all((0..20).map(|_| site.log_in("192.0.2.4", "dave", "401"))).await;
    let count = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert_eq!([401, 429].map(count), [5, 15]);
    assert_eq!(site.failures_of("192.0.2.4").await, 5);
}

async fn a_client_that_leaves_is_counted(site: &Site) {
    let (app, reports) = (&site.envoy.app, "weir_decision_seconds_count");
    let seen = app.requests.lock().len();
    app.silent.store(true, SeqCst);
    let before = tokio::select! {
        _ = site.log_in("192.0.2.5", "erin", "200") => panic!("the app has not answered"),
        calls = async { app.until_it_has(seen + 1).await; site.weir.metric(reports).await } => calls,
    };
    eventually("it is reported", async || site.weir.metric(reports).await > before).await;
    app.silent.store(false, SeqCst);
    assert_eq!(site.failures_of("192.0.2.5").await, 1);
}

async fn an_unclear_account_is_refused(site: &Site) {
    for request in [
        ["/login", FORM, ""],
        ["/login", FORM, "username=&password=x"],
        ["/login", FORM, "username=decoy&user%6Eame=ann"],
        ["/login", FORM, "username=decoy&username[]=ann"],
        ["/login?username=ann", FORM, "username=decoy"],
        ["/login.json", "application/json", r#"{"username":"ann","x":"&username=decoy"}"#],
        ["/;a/login", FORM, "username=ann"],
    ] {
        let answer = site.post("192.0.2.6", request, "401").await;
        assert!(answer.body.contains(r#""limit":"no-account""#), "{request:?}: {}", answer.body);
    }
    let form =
        ["/Login/?next=/", "application/x-www-form-urlencoded; charset=UTF-8", "username=ann"];
    assert_eq!(site.post("192.0.2.6", form, "200").await.status, 200);
}
