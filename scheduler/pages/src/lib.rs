//! What the built-in pages say. `landfall-web` decides how it looks.
//!
//! The pages are a client of the API within the same process, and ask it with their visitor's own
//! cookie. So it alone decides who is logged in and what they may see, and no route here changes
//! anything: forms go from the browser straight to the API. What every role may see, and the API
//! would give only in too many pieces, is read from the engine and the monitor.

/// A path of this service, in which each `{}` is one segment, whatever its value holds.
macro_rules! path {
    ($pattern:literal $(, $value:expr)* $(,)?) => {
        format!($pattern $(, $crate::address::encoded(&$value))*)
    };
}

mod address;
mod axes;
mod clock;
mod pages;
mod parts;
mod site;
mod standings;
mod visit;
mod words;

pub use site::router;
