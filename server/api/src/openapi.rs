//! The OpenAPI document: what the routes declare, with the access rules of their use cases.

use axum::body::Bytes;
use axum::http::Method;
use landfall_app::access::{CSRF_HEADER, RequiredRole, SESSION_COOKIE};
use landfall_app::{ErrorReply, IDEMPOTENCY_HEADER};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::Paths;

#[derive(OpenApi)]
#[openapi(
    components(schemas(ErrorReply)),
    info(
        title = "Landfall",
        description = "Landfall's HTTP API: its routes, wire types and access control"
    )
)]
struct Outline;

/// As JSON text.
#[derive(Clone)]
pub(crate) struct Document(pub Bytes);

/// The role and the effect of a route's use case.
pub(crate) struct Access {
    pub action: &'static str,
    pub role: RequiredRole,
    pub is_change: bool,
}

pub(crate) fn base_document() -> utoipa::openapi::OpenApi {
    Outline::openapi()
}

impl Document {
    pub fn new(described: &utoipa::openapi::OpenApi, accesses: &[Access], base_path: &str) -> Self {
        let mut document = json!(described);
        if !base_path.is_empty() {
            document["servers"] = json!([{"url": base_path}]);
        }
        document["components"]["securitySchemes"] = json!({
            "token": {"type": "http", "scheme": "bearer"},
            "session": {
                "type": "apiKey",
                "in": "cookie",
                "name": SESSION_COOKIE,
                "description": format!("From a login. A change also needs the `{CSRF_HEADER}` header."),
            },
        });
        for (_, operation) in operations(&mut document["paths"]) {
            let access = accesses.iter().find(|access| operation["operationId"] == access.action);
            let &Access { role, is_change, .. } =
                access.expect("every operation came from a route");
            if is_change && role != RequiredRole::Nothing {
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
            operation["x-role"] = json!(role.role());
            operation["security"] = match role {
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

/// Returns the method and the query keys of the one operation in `paths`.
pub(crate) fn method_and_query_keys(paths: &Paths) -> (Method, Vec<String>) {
    let mut paths = json!(paths);
    let operations: Vec<_> = operations(&mut paths).collect();
    let [(method, operation)] = &operations[..] else { panic!("a route has one handler") };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let parameters = operation["parameters"].as_array().into_iter().flatten();
    let keys = parameters
        .filter(|parameter| parameter["in"] == "query")
        .map(|parameter| text(&parameter["name"]));
    (method.to_uppercase().parse().expect("OpenAPI names HTTP methods"), keys.collect())
}

/// Returns each operation with its method.
fn operations(paths: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
        object.as_object_mut().into_iter().flatten()
    }
    members(paths).flat_map(|(_, methods)| members(methods))
}
