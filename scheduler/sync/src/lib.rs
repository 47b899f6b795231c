//! Copies rows between stores.
