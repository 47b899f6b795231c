//! Named connections to external systems, and their secrets.

mod connection;
mod masker;
mod oauth2;
mod pem;
mod secret;
mod system;
mod target;
mod url;

pub use connection::{Connection, ConnectionProblem, Endpoint, Kerberos, kubeconfig_path};
pub use masker::{Masker, MaskingStream};
pub use oauth2::{OAuth2, PASSWORD_LOGIN_DISABLED};
pub use pem::read_pem;
pub use secret::{Secret, SecretError, SecretSource};
pub use system::System;
pub use target::Target;
pub use url::encode_path_segment;
