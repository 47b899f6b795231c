//! Authentication and authorisation.

mod caller;
mod passwords;
pub mod policy;
mod roles;
mod trust;

pub use caller::{CSRF_HEADER, Client, SESSION_COOKIE, new_secret};
pub(crate) use caller::{Caller, csrf_token, new_token, random_hex};
pub use passwords::Password;
pub(crate) use passwords::Passwords;
pub(crate) use roles::Roles;
pub use roles::{RequiredRole, Role};
pub use trust::Trust;
