//! Single sign-on: users and their roles from an OpenID Connect provider or an LDAP directory.

mod account;
mod checks;
mod config;
mod ldap;
mod oidc;
mod oidc_http;
mod providers;

pub(crate) use account::{Account, LoginError};
pub(crate) use checks::start_checks;
pub use oidc::COMMAND_LINE_STATE;
pub use providers::SingleSignOn;
