//! The commands, as a user types them.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{
    free_port,
    redis::RedisServer,
    weir::{Weir, command},
};

/// The exit code, and all that was printed.
pub fn run(folder: &Path, arguments: &str) -> (i32, String) {
    let output = command().args(arguments.split(' ')).current_dir(folder).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

pub fn run_json(folder: &Path, arguments: &str) -> Value {
    serde_json::from_str(&run(folder, &format!("{arguments} --json")).1).unwrap()
}

#[test]
fn init_writes_the_starter_and_never_over_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), folder.path().join("weir.yaml"));
    assert!(run(folder, "validate").1.contains("weir init"));
    assert_eq!(run(folder, "init").0, 0);
    assert_eq!(fs::read_to_string(&file).unwrap(), include_str!("../../config/policy.yaml"));
    assert_eq!(
        run(folder, "validate"),
        (
            0,
            "weir.yaml is valid.\n  domain api: 7 limits, 5 tiers, 0 tenants, 0 endpoints\n".into()
        )
    );

    let day = |count: u32| format!("a quota of {count} per day");
    for (call, expected) in [
        ("remote_address=192.0.2.1", json!(["10 in any minute"])),
        ("tenant=a", json!(["60 in any minute", day(1_000)])),
        ("tenant=a tier=starter", json!(["600 in any minute", day(50_000)])),
        ("tenant=a tier=pro", json!(["6000 in any minute", day(500_000)])),
        ("tenant=a tier=enterprise", json!([])),
    ] {
        let limits = run_json(folder, &format!("explain {call}"))["limits"].take();
        assert_eq!(
            limits
                .as_array()
                .unwrap()
                .iter()
                .map(|limit| limit["sentence"].clone())
                .collect::<Value>(),
            expected
        );
    }

    fs::write(&file, "mine").unwrap();
    let (code, said) = run(folder, "init");
    assert!(code == 1 && said.contains("already exists"), "{said}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
}

#[test]
fn a_bad_policy_fails_validate_and_never_starts_the_service() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: api\nlimits:\n  a: 5/minuet\n").unwrap();
    let message = "weir.yaml:3: unknown unit `minuet`\n  help: did you mean `minute`?\n";
    assert_eq!(run(folder.path(), "validate"), (1, message.into()));
    assert_eq!(run(folder.path(), "serve"), (1, format!("error: {message}")));
    assert_eq!(run_json(folder.path(), "validate")["problems"][0]["line"], 3);
}

#[test]
fn explain_speaks_in_sentences_and_shows_no_key() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let explain = |call: &str| run(root, &format!("explain --policy deploy/policy.yaml {call}"));
    let expected = "\
In domain api, the client is initech, in tier free.
The call is to endpoint login.
It must fit each of these limits:
  minute    7 in any minute (from tenant initech)
  daily     a quota of 1000 per day (from tier free)
  login     2 in any minute, on login (from limits)
  capacity  1000 in any second, across all clients (from shared)
Its quotas follow UTC time.
";
    assert_eq!(explain("api_key=example-initech method=POST path=/v1/login"), (0, expected.into()));
    let expected = "\
In domain api, the client is 2001:db8::/64, in tier anonymous.
The call is to endpoint health.
The call's `api_key` is ignored: no tenant has that key.
The call is on the `allow` list, so it is never limited.
";
    assert_eq!(
        explain("api_key=hush remote_address=2001:db8::1 path=/healthz"),
        (0, expected.into())
    );
    assert!(explain("--domain shop").1.contains("no domain `shop`"));
}

#[tokio::test]
async fn check_exits_with_the_verdict() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weir.yaml"), "domain: shop\nlimits: { hour: 2/hour }").unwrap();
    let weir = Weir::start_in(folder, &[]).await;
    let here = weir.process.folder.path();
    let check = format!("check --grpc {} tenant=a", weir.grpc);

    assert_eq!(run_json(here, &format!("{check} --hits 0"))["remaining"], 2);
    let (code, said) = run(here, &check);
    let full_at =
        said.strip_prefix("Allowed. The limit 'hour' has 1 left, and is full again in 1 h, at ");
    let full_at: jiff::Timestamp = full_at.unwrap().strip_suffix(".\n").unwrap().parse().unwrap();
    assert_eq!((code, full_at.duration_since(jiff::Timestamp::now()).as_mins()), (0, 59));
    let (code, said) = run(here, &format!("{check} --hits 2"));
    assert!(
        code == 1
            && said.starts_with("Refused. The limit 'hour' (2 in any hour) has too little left"),
        "{said}"
    );
    let (code, said) = run(here, &format!("{check} --domain shpo"));
    assert!(
        code == 0 && said.contains("no domain `shpo`") && said.contains("It has: shop."),
        "{said}"
    );

    assert_eq!(run(here, "check tenant").0, 2);
    let (code, said) = run(here, &format!("check --grpc 127.0.0.1:{} tenant=a", free_port()));
    assert!(code == 2 && said.contains("start `weir serve`"), "{said}");
}

#[tokio::test]
async fn serve_names_a_setting_that_cannot_work_and_shows_no_password() {
    let redis = RedisServer::start_on(
        free_port(),
        &["--requirepass", "right", "--user", "reader", "on", ">right", "+@all", "-eval"],
    )
    .await;
    let url = |password: &str| format!("redis://:{password}@127.0.0.1:{}", redis.port);
    let weir = Weir::start("", &["--redis", &url("right")]).await;
    assert!(weir.is_healthy().await);
    assert!(!weir.process.log().contains("right"));

    for (flags, cause) in [
        (format!("--redis {}", url("hush")), "another user or password"),
        (format!("--redis {}", redis.url()), "another user or password"),
        (format!("--redis {}/99", url("right")), "database"),
        ("--redis redis://:hush@127.0.0.1:port".to_owned(), "Redis URL 1 is not valid"),
        (
            "--redis rediss://:hush@127.0.0.1,127.0.0.1".to_owned(),
            "Redis URL 2 does not ask for TLS",
        ),
        ("--redis rediss://:hush@127.0.0.1/#insecure".to_owned(), "turns off the check"),
        ("--redis redis://:a@hush#b@127.0.0.1".to_owned(), "Redis URL 1 is not valid"),
        (format!("--redis redis://reader:right@127.0.0.1:{}", redis.port), "permissions"),
        ("--redis=".to_owned(), "Redis URL 1 is not valid"),
        (format!("--grpc {}", weir.grpc), "choose another address with --grpc"),
    ] {
        let (code, said) = run(weir.process.folder.path(), &format!("serve {flags}"));
        assert!(code == 1 && said.contains(cause) && !said.contains("hush"), "{flags}: {said}");
    }
}

#[test]
fn every_flag_of_serve_is_also_a_variable() {
    let output = command()
        .args(["serve", "--help"])
        .env("WEIR_REDIS", "redis://:hush@host")
        .output()
        .unwrap();
    let help = String::from_utf8(output.stdout).unwrap();
    let flags: Vec<&str> =
        help.lines().filter_map(|line| line.strip_prefix("      --")?.split(' ').next()).collect();
    assert!(flags.len() >= 6 && !help.contains("hush"), "{help}");
    for flag in flags {
        assert!(
            help.contains(&format!("WEIR_{}", flag.to_uppercase().replace('-', "_"))),
            "{flag}"
        );
    }
}

#[test]
fn validate_names_the_timeout_that_a_paced_policy_needs() {
    let (code, said) = run(Path::new(env!("CARGO_MANIFEST_DIR")), "validate config");
    assert!(
        code == 0 && said.matches("give the gateway a timeout of 4.5 s").count() == 1,
        "{said}"
    );
}
