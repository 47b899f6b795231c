//! Single sign-on, against the real providers that `tests/services.sh` starts.

mod fixture;
mod ldap;
mod oidc;
mod settings;
