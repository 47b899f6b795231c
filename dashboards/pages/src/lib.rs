//! The content of the built-in pages. `landfall-web` renders it.
//!
//! Pages call the API in-process with the visitor's cookie, so the API alone handles authorisation.
//! No route here changes anything: forms post straight to the API. Data that every role may see,
//! and that would take many API calls, is read from the engine and the monitor.

/// A path of this service, in which each `{}` is one segment, whatever its value holds.
macro_rules! path {
    ($pattern:literal $(, $value:expr)* $(,)?) => {
        format!($pattern $(, $crate::links::encoded(&$value))*)
    };
}

mod axes;
mod clock;
mod links;
mod page_request;
mod pages;
mod parts;
mod site;
mod sla_status_cache;
mod text;

pub use site::router;
