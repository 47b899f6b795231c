//! Named connections to the systems that tasks work on, and the secrets that open them.

mod connection;
mod masker;
mod secret;
mod system;

pub use connection::{Connection, Endpoint, Fault, Kerberos};
pub use masker::{Masker, MaskingStream};
pub use secret::{Secret, SecretError, SecretSource};
pub use system::System;
