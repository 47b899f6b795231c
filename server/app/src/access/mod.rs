//! Authentication and authorisation.

mod caller;
mod owners;
mod passwords;
pub mod policy;
mod random;
mod roles;
mod sso;
mod trust;

pub use caller::{CSRF_HEADER, Client, LOGIN_COOKIE, SESSION_COOKIE, new_secret};
pub(crate) use caller::{Caller, csrf_token, is_secret, new_token};
pub(crate) use owners::unknown_owners;
pub use passwords::Password;
pub(crate) use passwords::Passwords;
pub(crate) use random::random_hex;
pub(crate) use roles::Roles;
pub use roles::{RequiredRole, Role};
pub(crate) use sso::{Account, LdapLogin, LoginError, UserEvent, UserLog, start_checks};
pub use sso::{COMMAND_LINE_STATE, SingleSignOn};
pub use trust::Trust;
