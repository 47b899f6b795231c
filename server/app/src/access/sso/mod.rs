//! Single sign-on: users and their roles from an OpenID Connect provider or an LDAP directory.

mod account;
mod checks;
mod config;
mod ldap;
mod oidc;
mod oidc_http;
mod providers;
mod user_log;

pub(crate) use account::{Account, LoginError};
pub(crate) use checks::start_checks;
pub(crate) use ldap::LdapLogin;
pub use oidc::COMMAND_LINE_STATE;
pub use providers::SingleSignOn;
pub(crate) use user_log::{UserEvent, UserLog};
