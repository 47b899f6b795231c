//! A route, and the macro that declares one over a use case.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use landfall_app::access::RequiredRole;
use landfall_app::access::policy::{Effect, Needs};
use serde::Serialize;
use utoipa_axum::router::UtoipaMethodRouter;

use crate::guard::{Api, Guard, Handler};
use crate::openapi::{self, Access};

/// Defines `fn routes()`. Each route reads as follows, and each option may be left out.
///
/// ```text
/// /// The summary, for OpenAPI
/// post "/url/{id}" => module::use_case, OPTIONS -> STATUS "description": Reply;
/// ```
///
/// These options give the use case its arguments, in order: `path("id" = i64)`, `query(Type)`,
/// `page(Paging)`, `body(Type)`, and `read(method)` for any other method of `Incoming`. Then:
///
/// - `raw_body(...)` describes, in utoipa's syntax, a body that `read` takes.
/// - `check(method)` is a method of `Incoming` that may refuse the request.
/// - `limit(bytes)` replaces the usual limit on the size of the body.
/// - `reply(function)` makes the response. Without it, the use case's output is sent as JSON.
///
/// The role and the audit come from the type of the use case's `Call`.
macro_rules! routes {
    ($(tag $tag:tt {$(
        $(#[$($doc:tt)*])*
        $method:ident $url:tt => $module:ident::$name:ident
        $(, path($($key:tt = $kind:ident),+))?
        $(, query($query:ident))?
        $(, page($paging:ident))?
        $(, body($body:ident))?
        $(, read($read:ident))?
        $(, raw_body $raw_body:tt)?
        $(, check($check:ident))?
        $(, limit($limit:expr))?
        $(, reply($present:ident))?
        -> $($status:ident $text:tt $(: $reply:ident $(<$item:ident>)?)? $(as $media:tt)?)|+;
    )*})*) => {
        // One path parameter gives a parenthesised type, and none leaves `request` unmodified.
        #[allow(unused_parens, unused_mut, unused_variables)]
        pub(super) fn routes() -> Vec<$crate::route::Route> {
            vec![$($({
                $(#[$($doc)*])*
                #[utoipa::path($method, path = $url, tag = $tag,
                    params($($(($key = $kind, Path),)+)? $($query,)? $($paging,)?),
                    $(request_body = $body,)? $(request_body $raw_body,)?
                    responses($((status = $status, description = $text
                        $(, body = $reply $(<$item>)?)? $(, content_type = $media)?)),+))]
                async fn $name() {}
                $crate::route::Route::new(
                    stringify!($name),
                    utoipa_axum::routes!($name),
                    None$(.or(Some($limit)))?,
                    |call, mut request| Box::pin(async move {
                        let running = $module::$name(
                            &call,
                            $(request.path::<($($kind),+)>().await?,)?
                            $($crate::incoming::query::<$query>(&request.head)?,)?
                            $($crate::incoming::query::<$paging>(&request.head)?.validated()?,)?
                            $(request.json::<$body>()?,)?
                            $(request.$read()?,)?
                        );
                        $(request.$check()?;)?
                        let output = running.await?;
                        Ok($crate::route::routes!(@reply output request [$($present)?] $($status)+))
                    }),
                )
            },)*)*]
        }
    };
    (@reply $output:ident $request:ident [] $status:ident) => {
        $crate::route::json_reply(axum::http::StatusCode::$status, $output)
    };
    (@reply $output:ident $request:ident [$present:ident] $($status:ident)+) => {
        axum::response::IntoResponse::into_response($present($output, &$request))
    };
}

pub(crate) use routes;

pub(crate) struct Route {
    pub endpoint: UtoipaMethodRouter<Api>,
    pub access: Access,
}

impl Route {
    /// `action` names the route in the OpenAPI document, the audit log and the metrics.
    pub fn new<R: Needs, E: Effect>(
        action: &'static str,
        (schemas, paths, _): UtoipaMethodRouter<Api>,
        max_body_bytes: Option<usize>,
        handler: Handler<R, E>,
    ) -> Self {
        let (method, query_keys) = openapi::method_and_query_keys(&paths);
        let query_keys = (R::ROLE != RequiredRole::Nothing).then_some(query_keys);
        let guard = Guard { action, max_body_bytes, query_keys };
        let method = MethodFilter::try_from(method).expect("a route has a standard method");
        let run = move |State(api), request: Request| guard.run(api, request, handler);
        let access = Access { action, role: R::ROLE, is_change: E::IS_CHANGE };
        Self { endpoint: (schemas, paths, on(method, run)), access }
    }
}

pub(crate) fn json_reply(status: StatusCode, output: impl Serialize) -> Response {
    match status {
        StatusCode::NO_CONTENT => status.into_response(),
        _ => (status, axum::Json(output)).into_response(),
    }
}
