//! Who is calling, and what they may do.

mod caller;
mod passwords;
mod roles;

pub use caller::{CSRF_HEADER, SESSION_COOKIE, new_secret};
pub(crate) use caller::{Caller, credential, csrf_token, new_token, random_hex};
pub use passwords::Password;
pub(crate) use passwords::Passwords;
pub use roles::Role;
pub(crate) use roles::{RequiredRole, Roles};
