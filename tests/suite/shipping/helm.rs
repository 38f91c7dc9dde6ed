//! deploy/helm/weir: rendered by Helm, with its container run as a plain process.

use std::{fs, net::TcpStream, os::unix::fs::symlink, path::Path, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    ROOT, WEIR, document, documents, items, read, run, shell, text, try_run, until_healthy,
};
use crate::support::{
    certificates::Authority, eventually, free_port, get, process::Process, redis::RedisServer,
};

const LEAST: &str = "image.repository=weir,redis.urls={redis://redis},policy.configMap=mine";

fn helm(action: &[&str], settings: &[&str]) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(action).args(["deploy/helm/weir", "--namespace=weir"]);
    let flag = |it: &&str| if it.starts_with('-') { it.to_string() } else { format!("--set={it}") };
    try_run(helm.args(settings.iter().map(flag)).current_dir(ROOT))
}

/// The objects of a release named `weir`, in the namespace `weir`.
pub struct Release(Vec<Value>);

impl Release {
    pub fn with(settings: &[&str]) -> Self {
        let rendered = helm(&["template", "weir"], &[&[LEAST], settings].concat());
        Self(documents(&rendered.unwrap_or_else(|said| panic!("{said}"))))
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    pub fn spec(&self, kind: &str) -> &Value {
        &self.all(kind).next().unwrap_or_else(|| panic!("there is no {kind}"))["spec"]
    }

    fn pod(&self) -> &Value {
        &self.spec("Deployment")["template"]["spec"]
    }

    fn container(&self) -> &Value {
        &self.pod()["containers"][0]
    }

    fn address(&self, port: &Value) -> String {
        format!("127.0.0.1:{}", named(&self.container()["ports"], port)["containerPort"])
    }

    fn readiness_url(&self) -> String {
        let request = &self.container()["readinessProbe"]["httpGet"];
        format!("http://{}{}", self.address(&request["port"]), text(&request["path"]))
    }

    /// Fills the volumes under `root` as the kubelet does, swapping a link for each new version.
    /// Each Secret is given as its name, a key and the value.
    fn mount(&self, root: &Path, secrets: &[(&str, &str, String)]) {
        for mount in items(&self.container()["volumeMounts"]) {
            assert!(mount["subPath"].is_null());
            let volume = named(&self.pod()["volumes"], &mount["name"]);
            let maps = self.all("ConfigMap");
            let maps = maps.filter(|it| it["metadata"]["name"] == volume["configMap"]["name"]);
            let of_maps = maps.flat_map(|it| it["data"].as_object().unwrap());
            let of_secrets = secrets.iter().filter(|it| volume["secret"]["secretName"] == it.0);
            let files = of_maps.map(|(key, value)| (&**key, text(value)));

            let folder = root.join(&text(&mount["mountPath"])[1..]);
            let version = folder.join(format!("..{}", fastrand::u64(..)));
            fs::create_dir_all(&version).unwrap();
            for (key, value) in files.chain(of_secrets.map(|(_, key, value)| (*key, &**value))) {
                fs::write(version.join(key), value).unwrap();
                if !folder.join(key).exists() {
                    symlink(Path::new("..data").join(key), folder.join(key)).unwrap();
                }
            }
            symlink(version, folder.join("..next")).unwrap();
            fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
        }
    }

    async fn start(&self, secrets: &[(&str, &str, String)]) -> Process {
        let root = tempfile::tempdir().unwrap();
        self.mount(root.path(), secrets);
        assert_eq!(self.container()["command"][0], "/bin/weir");
        let mut command = Command::new(WEIR);
        command.env_clear().env("HOME", root.path());
        command.args(items(&self.container()["command"]).skip(1).map(text));
        for variable in items(&self.container()["env"]) {
            let from = &variable["valueFrom"]["secretKeyRef"];
            let secret = secrets.iter().find(|it| from["name"] == it.0 && from["key"] == it.1);
            let value = secret.map_or_else(|| text(&variable["value"]), |it| &it.2);
            // The process's own folder is its root.
            command.env(text(&variable["name"]), value.trim_start_matches('/'));
        }
        let pod = Process::start(&mut command, root);
        until_healthy(&self.address(&"admin".into())).await;
        assert_eq!(get(&self.readiness_url()).await.status, 200);
        TcpStream::connect(self.address(&self.container()["livenessProbe"]["tcpSocket"]["port"]))
            .unwrap();
        pod
    }
}

fn named<'a>(list: &'a Value, name: &Value) -> &'a Value {
    items(list).find(|it| it["name"] == *name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn on_loopback(redis: &RedisServer) -> String {
    let [grpc, http, admin] = [(); 3].map(|()| free_port());
    format!(
        "host=127.0.0.1,ports.grpc={grpc},ports.http={http},ports.admin={admin},\
         redis.urls={{{}}},policy.configMap=",
        redis.url()
    )
}

fn policy(size: u64) -> String {
    format!("policy.text=domain: api\nlimits:\n  hour: {size}/hour")
}

#[test]
fn the_chart_lints_has_our_version_and_names_each_mistake_in_its_values() {
    helm(&["lint", "--strict"], &[LEAST]).unwrap();
    assert_eq!(document("deploy/helm/weir/Chart.yaml")["appVersion"], env!("CARGO_PKG_VERSION"));

    let said = helm(&["template"], &[]).unwrap_err();
    assert!(["image.repository", "redis.urls", "policy.text"].iter().all(|it| said.contains(it)));
    for (setting, cause) in [
        ("redis.urls={redis://:hush@redis}", "secrets.redisAuth"),
        ("region=eu,peers.us={redis://a,redis://:hush@b}", "name it in secrets.peers"),
        ("region=eu,peers.us={redis://us},secrets.peers=p", "in one place"),
        ("peers.us={redis://us}", "set region"),
        ("secrets.peers=p", "set region"),
        ("region=eu west", "region"),
        ("region=eu,peers.us=redis://:hush@us", "array"),
        ("policy.text=domain: api", "give one policy"),
        ("policy.files.a=domain: api", "give one policy"),
        ("secrets.clientCa=ca", "set secrets.tls"),
        ("secrets.callertoken=token", "callertoken"),
    ] {
        let said = helm(&["template"], &[LEAST, setting]).unwrap_err();
        assert!(said.contains(cause) && !said.contains("hush"), "{said}");
    }
}

#[test]
fn the_objects_select_the_pods_and_name_ports_that_they_have() {
    let release = Release::with(&["autoscaling.enabled=true,serviceMonitor.enabled=true"]);
    let deployment = release.spec("Deployment");
    let selects = |selector: &Value, object: &Value| {
        let mut labels = selector.as_object().unwrap().iter();
        labels.len() > 0 && labels.all(|(key, value)| object["metadata"]["labels"][key] == *value)
    };
    let selectors = [
        &deployment["selector"]["matchLabels"],
        &release.spec("PodDisruptionBudget")["selector"]["matchLabels"],
        &release.spec("NetworkPolicy")["podSelector"]["matchLabels"],
    ];
    for selector in release.all("Service").map(|it| &it["spec"]["selector"]).chain(selectors) {
        assert!(selects(selector, &deployment["template"]), "{selector}");
    }

    let of_services = release.all("Service").flat_map(|it| items(&it["spec"]["ports"]));
    let rules = items(&release.spec("NetworkPolicy")["ingress"]);
    let of_rules = rules.flat_map(|rule| items(&rule["ports"])).map(|it| &it["port"]);
    for port in of_services.map(|it| &it["targetPort"]).chain(of_rules) {
        named(&release.container()["ports"], port);
    }

    // Through two Services, each refusal would count twice.
    let monitor = release.spec("ServiceMonitor");
    let watched =
        release.all("Service").filter(|it| selects(&monitor["selector"]["matchLabels"], it));
    let ports = watched.flat_map(|it| items(&it["spec"]["ports"]));
    assert_eq!(ports.filter(|it| it["name"] == monitor["endpoints"][0]["port"]).count(), 1);

    let name = &release.all("Deployment").next().unwrap()["metadata"]["name"];
    assert_eq!(release.spec("HorizontalPodAutoscaler")["scaleTargetRef"]["name"], *name);
    assert!(deployment["replicas"].is_null(), "an upgrade would undo the autoscaler's work");
}

#[test]
fn by_default_only_named_peers_get_in_and_with_none_nobody_does() {
    let release = Release::with(&[]);
    let rules: Vec<_> = items(&release.spec("NetworkPolicy")["ingress"]).collect();
    assert!(rules.len() == 2 && rules.iter().all(|rule| items(&rule["from"]).count() == 1));

    let closed = Release::with(&[r#"--set-json=networkPolicy={"callers":[],"admins":[]}"#]);
    assert_eq!(closed.spec("NetworkPolicy")["policyTypes"], json!(["Ingress"]));
    assert_eq!(items(&closed.spec("NetworkPolicy")["ingress"]).count(), 0);
}

#[test]
fn the_peers_become_one_variable_and_by_default_there_is_none() {
    let release = Release::with(&["region=eu,peers.us={redis://a,redis://b},peers.ap={redis://c}"]);
    let peers = named(&release.container()["env"], &"WEIR_PEER".into());
    assert_eq!(peers["value"], "ap=redis://c,us=redis://a,redis://b");

    let alone = Release::with(&[]).container()["env"].to_string();
    assert!(!alone.contains("WEIR_REGION") && !alone.contains("WEIR_PEER"), "{alone}");
}

#[tokio::test]
async fn a_pod_follows_its_config_map_outlives_redis_and_serves_while_it_drains() {
    let redis = RedisServer::start().await;
    // Longer than any test, so that nothing here races it.
    let settings = on_loopback(&redis) + ",drain.delaySeconds=600";
    let old = Release::with(&[&settings, &policy(1)]);
    let new = Release::with(&[
        &settings,
        "policy.files.weir=domain: api\nlimits:\n  hour: 1/hour",
        "policy.files.sales=domain: api\ndefault_tier: free\ntiers:\n  free:\n    hour: 9/hour",
    ]);
    assert_eq!(old.spec("Deployment"), new.spec("Deployment"), "a new policy restarts the pods");
    assert!(old.pod()["terminationGracePeriodSeconds"].as_u64().unwrap() > 610);

    let pod = old.start(&[]).await;
    let check = format!("weir check tenant=a --grpc {}", old.address(&"grpc".into()));
    let is_allowed = || try_run(&mut shell(&check)).is_ok();
    assert!(is_allowed() && !is_allowed());
    new.mount(pod.folder.path(), &[]);
    eventually("the new policy is in force", async || is_allowed()).await;

    drop(redis);
    let metrics = format!("http://{}/metrics", old.address(&"admin".into()));
    eventually("Redis is missed", async || get(&metrics).await.body.contains("weir_store_up 0"))
        .await;
    let readiness = old.readiness_url();
    assert_eq!(get(&readiness).await.status, 200);

    pod.signal(Signal::TERM);
    eventually("the pod is not ready", async || get(&readiness).await.status == 503).await;
    assert!(is_allowed());
}

#[tokio::test]
async fn a_pod_takes_each_of_its_secrets() {
    let redis = RedisServer::start_on(free_port(), &["--requirepass", "for-redis"]).await;
    let peer = RedisServer::start_on(free_port(), &["--requirepass", "for-peer"]).await;
    let peers = format!("eu={},us={}", redis.url(), peer.url().replace("//", "//:for-peer@"));
    let names = "secrets.redisAuth=r,secrets.adminTokens=a,secrets.callerToken=c,\
                 secrets.tls=t,secrets.clientCa=ca,secrets.webhook=w,logRefusals=20,\
                 region=eu,secrets.peers=p";
    let release = Release::with(&[&on_loopback(&redis), &policy(5), names]);
    let (ours, theirs) = (Authority::new(), Authority::new());
    let ([cert, key], [callers_cert, callers_key]) =
        (ours.issue("127.0.0.1"), theirs.issue("envoy"));
    let _pod = release
        .start(&[
            ("r", "auth", "for-redis".into()),
            ("p", "peers", peers),
            ("a", "tokens", "ops full for-administrators".into()),
            ("c", "token", "for-callers".into()),
            ("t", "tls.crt", read(cert)),
            ("t", "tls.key", read(key)),
            ("ca", "ca.crt", read(theirs.ca())),
            ("w", "url", format!("http://127.0.0.1:{}/", free_port())),
            ("w", "secret", format!("whsec_{}", "A".repeat(32))),
        ])
        .await;

    let [http, admin] = ["http", "admin"].map(|port| release.address(&port.into()));
    assert!(get(&format!("http://{admin}/metrics")).await.body.contains("weir_webhooks_total"));
    let metrics = async || get(&format!("http://{admin}/metrics")).await.body;
    let has_peer = async || metrics().await.contains(r#"weir_region_up{peer="us"}"#);
    eventually("the pod knows its peer", has_peer).await;
    assert!(!metrics().await.contains(r#"peer="eu""#));
    run(shell("weir audit")
        .envs([("WEIR_ADMIN", &*admin), ("WEIR_ADMIN_TOKEN", "for-administrators")]));
    let call = |proof: &str| {
        let body = r#"{"domain": "api", "attributes": {"tenant": "a"}}"#;
        let curl = format!("curl -fsS --cacert {} {proof} -d '{body}'", ours.ca());
        try_run(&mut shell(&format!("{curl} https://{http}/v1/check")))
    };
    let certificate = &format!("--cert {callers_cert} --key {callers_key}");
    let token = "-H 'Weir-Token: for-callers'";
    assert!(call(&format!("{certificate} {token}")).unwrap().contains(r#""allowed":true"#));
    assert!(call(certificate).unwrap_err().contains("401"));
    assert!(call(token).is_err());
}
