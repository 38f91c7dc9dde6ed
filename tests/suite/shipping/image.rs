//! What the Dockerfile puts in the image, run as plain processes.

use std::{fs, path::Path, process::Command};

use super::{ROOT, WEIR, read, run, try_run};
use crate::support::{
    calls::Service,
    process::Process,
    weir::{SERVING, Weir},
};

#[tokio::test]
async fn the_image_has_all_that_its_command_and_the_drop_in_need() {
    let image = tempfile::tempdir().unwrap();
    let root = image.path().to_str().unwrap();
    run(Command::new("deploy/docker/lay-out-image").args([WEIR, root]).current_dir(ROOT));
    let linked = run(Command::new("ldd").arg(WEIR));
    for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
        assert!(Path::new(&format!("{root}{library}")).is_file(), "{library}");
    }

    let dockerfile = read("Dockerfile");
    let last = |word| dockerfile.lines().rev().find_map(|line| line.strip_prefix(word)).unwrap();
    let passwd = fs::read_to_string(image.path().join("etc/passwd")).unwrap();
    assert!(passwd.contains(&format!(":{}:", last("USER "))) && !last("USER ").starts_with("0"));

    let words: Vec<String> = serde_json::from_str(last("CMD ")).unwrap();
    let mut words =
        words.into_iter().map(|it| if it.starts_with('/') { root.to_owned() + &it } else { it });
    fs::write(image.path().join("etc/weir/weir.yaml"), read("deploy/policy.yaml")).unwrap();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env_clear().env("HOME", root).envs(SERVING);
    let weir = Weir::when_serving(Process::start(&mut command, tempfile::tempdir().unwrap())).await;
    assert_eq!(weir.passes("api_key=example-globex", 6).await, 5);
    assert!(fs::read_dir(image.path().join("var/lib/weir")).unwrap().count() > 0);

    let mut drop_in = Command::new(image.path().join("bin/ratelimit"));
    let said = try_run(drop_in.env_clear().env("BACKEND_TYPE", "memcache")).unwrap_err();
    assert!(said.contains("BACKEND_TYPE is `memcache`"), "{said}");
}
