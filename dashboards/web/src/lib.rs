//! The built-in pages.
