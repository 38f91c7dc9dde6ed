//! The OpenAPI description of /v1 agrees with what Weir takes and answers.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::python;
use crate::support::{HttpAnswer, process::output_of, try_http, weir::Weir};

/// Validates each instance against its schema, whose references lead into the description.
const VALIDATE: &str = "import json, sys, jsonschema
components, pairs = map(json.loads, sys.argv[1:])
for schema, instance in pairs:
    jsonschema.Draft202012Validator({**schema, 'components': components}).validate(instance)";

struct Description(Value);

impl Description {
    /// Follows the reference, if the value is one.
    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |place| self.0.pointer(&place[1..]).unwrap())
    }

    fn fields(&self, schema: &Value) -> BTreeSet<String> {
        keys(&self.resolve(schema)["properties"])
    }

    /// Gives the schema that an operation has for this answer, with the answer's body.
    fn pair(&self, operation: &Value, answer: &HttpAnswer) -> (Value, Value) {
        let response = self.resolve(&operation["responses"][answer.status.to_string()]);
        let media = answer.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        let schema = &response["content"][media]["schema"];
        assert!(schema.is_object(), "{} lacks {} {media}", operation["operationId"], answer.status);
        let body = if media == "text/plain" { answer.body.clone().into() } else { answer.json() };
        (schema.clone(), body)
    }
}

fn keys(object: &Value) -> BTreeSet<String> {
    object.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
}

#[tokio::test]
async fn the_description_has_the_routes_fields_and_statuses_of_the_real_api() {
    let text = include_str!("../../../docs/reference/openapi-v1.yaml");
    let api = Description(serde_saphyr::from_str(text).unwrap());
    let weir = Weir::with_examples(&["--caller-token=t0ken"]).await;
    let post = async |path: &str, token: &str, body: &Value| {
        let (url, body) = (format!("http://{}{path}", weir.http), body.to_string());
        try_http("POST", &url, &[("weir-token", token.as_bytes())], body.as_bytes()).await.unwrap()
    };

    let listed = post("/v1/", "t0ken", &json!({})).await.body;
    let methods = listed.split_once("followed by ").unwrap().1.split([',', ' ', '.', '\n']);
    let methods = methods.filter(|word| !["", "or"].contains(word));
    assert_eq!(keys(&api.0["paths"]), methods.map(|method| format!("/v1/{method}")).collect());

    let mut pairs = Vec::new();
    for (path, item) in api.0["paths"].as_object().unwrap() {
        let operation = &item["post"];
        let request = &operation["requestBody"]["content"]["application/json"];
        let example = &request["example"];
        pairs.push((request["schema"].clone(), example.clone()));
        let with = |name: &str, value: Value| {
            let mut body = example.clone();
            body[name] = value;
            body
        };

        // Given a field that it does not know, Weir lists those that it does, in both spellings.
        let complaint = post(path, "t0ken", &with("?", 1.into())).await.body;
        let known = complaint.split_once("expected").unwrap().1.split('`').skip(1).step_by(2);
        let known = known.filter(|name| !name.contains('_')).map(String::from);
        assert_eq!(api.fields(&request["schema"]), known.collect(), "{path}");

        let mut tries = vec![
            (200, "t0ken", example.clone()),
            (400, "t0ken", with("domain", "".into())),
            (401, "wrong", example.clone()),
            (404, "t0ken", with("domain", "shpo".into())),
        ];
        if path == "/v1/check" {
            tries.push((429, "t0ken", with("hits", 59.into())));
        }
        for (status, token, body) in tries {
            let answer = post(path, token, &body).await;
            assert_eq!(answer.status, status, "{path}: {}", answer.body);
            pairs.push(api.pair(operation, &answer));
        }
    }

    // Some fields come only with money, or with a soft limit.
    let policy = "meters: { usd: { symbol: $ } }\nlimits: { it: { balance: usd, soft: true } }";
    let answer = Weir::start(policy, &[]).await.v1("check", "a", json!({}), "30s").await;
    pairs.push((json!({ "$ref": "#/components/schemas/Decision" }), answer));

    let schemas = &api.0["components"]["schemas"];
    let answers = |name: &str| {
        let schema = json!({ "$ref": format!("#/components/schemas/{name}") });
        pairs.iter().filter(move |pair| pair.0 == schema).map(|pair| &pair.1)
    };
    let limits = answers("Decision").flat_map(|answer| answer["limits"].as_array().unwrap());
    assert_eq!(api.fields(&schemas["Limit"]), limits.flat_map(keys).collect());
    for name in ["Decision", "Usage"] {
        assert_eq!(api.fields(&schemas[name]), answers(name).flat_map(keys).collect());
    }
    let arguments = [api.0["components"].to_string(), json!(pairs).to_string()];
    output_of(python().args(["-c", VALIDATE]).args(arguments));
}
