//! The types by which a use case declares its role and its effect, as in `Call<Operator, Writes>`.

use super::RequiredRole;

/// The role that a use case needs.
pub trait Needs: 'static {
    const ROLE: RequiredRole;
}

/// What a use case does, which decides how it is audited. The default is [`Reads`].
pub trait Effect: 'static {
    /// A change is always audited, and takes an idempotency key.
    const IS_CHANGE: bool = true;
    const AUDITS_BODY: bool = true;
    /// Whether the request or the reply holds something that must not be readable from the store.
    const HAS_SECRET: bool = false;
}

macro_rules! roles {
    ($($name:ident = $role:ident),*) => {$(
        pub struct $name;

        impl Needs for $name {
            const ROLE: RequiredRole = RequiredRole::$role;
        }
    )*};
}

roles!(
    Anyone = Nothing,
    Viewer = Viewer,
    Operator = Operator,
    Publisher = Publisher,
    Admin = Admin
);

/// Changes nothing, so only denials are audited.
pub struct Reads;

impl Effect for Reads {
    const IS_CHANGE: bool = false;
}

/// A change, audited with the request's body.
pub struct Writes;

impl Effect for Writes {}

/// A change whose request holds passwords or files, audited without the body.
pub struct WritesPrivately;

impl Effect for WritesPrivately {
    const AUDITS_BODY: bool = false;
    const HAS_SECRET: bool = true;
}

/// A change whose reply holds a secret.
pub struct IssuesSecret;

impl Effect for IssuesSecret {
    const HAS_SECRET: bool = true;
}
