//! The examples for Envoy Gateway and Istio. No control plane runs here, so what they add to Envoy
//! is compared with deploy/envoy/envoy.yaml, which is run, and their addresses with the chart's.

use std::{fs, process::Command};

use serde_json::Value;

use super::{document, helm::Release, items, read, run, text};

const MANAGER: &str = "/static_resources/listeners/0/filter_chains/0/filters/0/typed_config";

fn envoy() -> Value {
    document("deploy/envoy/envoy.yaml")
}

/// The rate limit filter, and the virtual host.
fn tested_parts() -> [Value; 2] {
    ["http_filters/0", "route_config/virtual_hosts/0"]
        .map(|part| envoy().pointer(&format!("{MANAGER}/{part}")).unwrap().clone())
}

/// The host and port for gRPC of each Service of the chart, and whether it is headless.
fn grpc_addresses(release: &Release) -> Vec<(String, Value, bool)> {
    let address = |service: &Value| {
        let [name, namespace] = ["name", "namespace"].map(|it| text(&service["metadata"][it]));
        let port = items(&service["spec"]["ports"]).find(|it| it["appProtocol"] == "grpc").unwrap();
        let is_headless = service["spec"]["clusterIP"] == "None";
        (format!("{name}.{namespace}.svc.cluster.local"), port["port"].clone(), is_headless)
    };
    release.all("Service").map(address).collect()
}

/// With an example's values, which must replace the default callers.
fn release_for(gateway: &str) -> Release {
    let values = format!("deploy/{gateway}/weir-values.yaml");
    let release = Release::with(&[&format!("--values={values}")]);
    let callers = &release.spec("NetworkPolicy")["ingress"][0]["from"];
    assert_eq!(*callers, document(&values)["networkPolicy"]["callers"]);
    release
}

#[test]
fn envoy_gateway_gets_the_tested_filter_and_a_cluster_that_envoy_accepts() {
    let policy = document("deploy/envoy-gateway/patch-policy.yaml");
    let patches = items(&policy["spec"]["jsonPatches"]).map(|patch| &patch["operation"]);
    let [filter, limits, headers, cluster] = patches.collect::<Vec<_>>().try_into().unwrap();
    let [tested_filter, tested_host] = tested_parts();
    assert_eq!(filter["value"], tested_filter);
    assert_eq!(filter["jsonPath"], "$..http_filters[?(@.name=='envoy.filters.http.router')]");
    let tested_cluster = &envoy()["static_resources"]["clusters"][0];
    assert_eq!(cluster["value"]["health_checks"], tested_cluster["health_checks"]);

    // Unless a flag is set, Envoy Gateway names them after the Gateway and its listener.
    let gateway = [&policy["metadata"]["namespace"], &policy["spec"]["targetRef"]["name"]];
    let listener = format!("{}/http", gateway.map(text).join("/"));
    assert!(items(&policy["spec"]["jsonPatches"]).take(3).all(|patch| patch["name"] == *listener));
    for patch in [limits, headers] {
        assert_eq!(patch["value"], tested_host[text(&patch["path"])]);
    }

    let mut config = envoy();
    config["static_resources"]["clusters"][0] = cluster["value"].clone();
    let socket = "/static_resources/clusters/0/load_assignment/endpoints/0/lb_endpoints/0\
                  /endpoint/address/socket_address";
    let socket = config.pointer_mut(socket).unwrap();
    let address = (text(&socket["address"]).into(), socket["port_value"].clone(), true);
    assert!(grpc_addresses(&release_for("envoy-gateway")).contains(&address));

    socket["address"] = "127.0.0.1".into();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("envoy.json"), config.to_string()).unwrap();
    run(Command::new("envoy")
        .args(["--mode", "validate", "-c", "envoy.json"])
        .current_dir(&folder));
}

#[test]
fn istio_gets_the_tested_filter_pointed_at_the_service() {
    let example = document("deploy/istio/envoy-filter.yaml");
    let [filter, host] = [0, 1].map(|it| &example["spec"]["configPatches"][it]["patch"]["value"]);
    let [mut tested_filter, tested_host] = tested_parts();
    for part in ["rate_limits", "request_headers_to_add"] {
        assert_eq!(host[part], tested_host[part]);
    }

    let addresses = grpc_addresses(&release_for("istio"));
    let (name, port, _) = addresses.iter().find(|(.., is_headless)| !is_headless).unwrap();
    let service = &mut tested_filter["typed_config"]["rate_limit_service"]["grpc_service"];
    service["envoy_grpc"]["cluster_name"] = format!("outbound|{port}||{name}").into();
    service["envoy_grpc"]["authority"] = name.as_str().into();
    assert_eq!(*filter, tested_filter);
}

#[test]
fn the_manual_has_istios_label_for_each_kind_of_install() {
    let example = document("deploy/istio/envoy-filter.yaml");
    let labels = &example["spec"]["workloadSelector"]["labels"];
    let callers = &document("deploy/istio/weir-values.yaml")["networkPolicy"]["callers"];
    assert_eq!(*labels, callers[0]["podSelector"]["matchLabels"]);

    let manual = read("docs/guides/kubernetes.md");
    let shipped = format!("`istio: {}`", text(&labels["istio"]));
    for part in [
        &*shipped,
        "`istio: ingress`",
        "`gateway.networking.k8s.io/gateway-name: NAME`",
        "istioctl proxy-config listeners",
    ] {
        assert!(manual.contains(part), "{part}");
    }
}
