//! What an identity provider says about a person.

/// A person whom a provider has authenticated.
pub(crate) struct Account {
    pub name: String,
    /// The provider's permanent id for them.
    pub subject: String,
    pub groups: Vec<String>,
    pub refresh_token: Option<String>,
}

/// The answer to a later check of a user.
pub(crate) enum Membership {
    Groups(Vec<String>),
    /// The provider no longer knows the user, or no longer vouches for them.
    Gone,
    /// There is no way to ask until the user logs in again.
    Unknown,
}

pub(crate) enum LoginError {
    /// The cause is for the person who tried.
    Refused(String),
    /// The cause may name hosts, so it is only for the service's log.
    Unavailable(String),
}

/// Returns an error's text with that of its sources.
pub(super) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        if !text.contains(&cause.to_string()) {
            text += &format!(": {cause}");
        }
    }
    text
}
