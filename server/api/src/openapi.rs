//! The OpenAPI document: what the handlers declare, with what the guard adds to each.

use axum::body::Bytes;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::Paths;

use crate::access::{CSRF_HEADER, RequiredRole, SESSION_COOKIE};
use crate::error::ErrorReply;
use crate::guard::RoutePolicy;
use crate::idempotency::IDEMPOTENCY_HEADER;

#[derive(OpenApi)]
#[openapi(info(title = "Landfall"), components(schemas(ErrorReply)))]
struct Outline;

/// As JSON text.
#[derive(Clone)]
pub(crate) struct Document(pub Bytes);

pub(crate) fn outline() -> utoipa::openapi::OpenApi {
    Outline::openapi()
}

impl Document {
    pub fn new(described: &utoipa::openapi::OpenApi, policies: &[RoutePolicy]) -> Self {
        let mut document = json!(described);
        document["components"]["securitySchemes"] = json!({
            "token": {"type": "http", "scheme": "bearer"},
            "session": {
                "type": "apiKey",
                "in": "cookie",
                "name": SESSION_COOKIE,
                "description": format!("From a login. A change also needs the `{CSRF_HEADER}` header."),
            },
        });
        for (method, operation) in operations(&mut document["paths"]) {
            let policy = policies.iter().find(|policy| operation["operationId"] == policy.name);
            let &RoutePolicy { need, is_read_only, .. } =
                policy.expect("every operation came from a route");
            if method != "get" && need != RequiredRole::Nothing && !is_read_only {
                let mut parameters =
                    operation["parameters"].as_array().cloned().unwrap_or_default();
                parameters.push(json!({
                    "name": IDEMPOTENCY_HEADER,
                    "in": "header",
                    "required": false,
                    "description": "For a day, a repeat with the same key gets the first reply and changes nothing",
                    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
                }));
                operation["parameters"] = parameters.into();
            }
            operation["x-role"] = json!(need.role());
            operation["security"] = match need {
                RequiredRole::Nothing => json!([]),
                _ => json!([{"token": []}, {"session": []}]),
            };
            let schema = json!({"$ref": "#/components/schemas/ErrorReply"});
            operation["responses"]["default"] = json!({
                "description": "A refusal or failure",
                "content": {"application/json": {"schema": schema}},
            });
        }
        Self(document.to_string().into())
    }
}

/// Of the one operation in `paths`.
pub(crate) fn name_and_query_keys(paths: &Paths) -> (String, Vec<String>) {
    let mut paths = json!(paths);
    let operations: Vec<_> = operations(&mut paths).collect();
    let [(_, operation)] = &operations[..] else { panic!("a route has one handler") };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let parameters = operation["parameters"].as_array().into_iter().flatten();
    let keys = parameters
        .filter(|parameter| parameter["in"] == "query")
        .map(|parameter| text(&parameter["name"]));
    (text(&operation["operationId"]), keys.collect())
}

/// Each with its method.
fn operations(paths: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
        object.as_object_mut().into_iter().flatten()
    }
    members(paths).flat_map(|(_, methods)| members(methods))
}
