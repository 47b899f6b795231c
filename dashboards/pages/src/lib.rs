//! The content of the built-in pages. `landfall-web` renders it.
//!
//! Pages get their data from the use cases of `landfall-app`, which authorises, masks and audits.
//! No route here changes anything: forms post straight to the API.

#[macro_use(count, t, t_line)]
extern crate landfall_web;

/// A path of this service, in which each `{}` is one segment, whatever its value holds.
macro_rules! path {
    ($pattern:literal $(, $value:expr)* $(,)?) => {
        format!($pattern $(, $crate::links::encoded(&$value))*)
    };
}

/// Calls a use case that needs its own check of the visitor: a role above viewer, or a CSRF token.
/// `path` is the equivalent API path, which the audit log records. A `form` becomes the last argument.
macro_rules! checked {
    ($request:expr, $path:expr, $use_case:ident($($argument:ident),*)) => {
        $request.checked(stringify!($use_case), $path, Vec::new(), move |call, _| async move {
            $use_case(&call, $($argument),*).await
        })
    };
    ($request:expr, $path:expr, $use_case:ident($($argument:ident),*), form: $form:expr) => {
        $request.checked(stringify!($use_case), $path, $form, move |call, form| async move {
            $use_case(&call, $($argument,)* $crate::page_request::parse_form(&form)?).await
        })
    };
}

mod axes;
mod clock;
mod language;
mod links;
mod page_request;
mod pages;
mod parts;
mod responses;
mod text;

pub use pages::router;
