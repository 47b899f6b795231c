//! What an identity provider says about a person.

/// A person whom a provider has authenticated.
pub(crate) struct Account {
    pub name: String,
    /// The provider's permanent id for them.
    pub subject: String,
    pub groups: Groups,
    pub refresh_token: Option<String>,
}

pub(crate) enum Groups {
    Listed(Vec<String>),
    /// The provider did not send `groups_claim`, but these claims.
    MissingClaim {
        claim: String,
        received: Vec<String>,
    },
}

impl Groups {
    pub fn names(&self) -> &[String] {
        match self {
            Self::Listed(names) => names,
            Self::MissingClaim { .. } => &[],
        }
    }

    /// Tells an admin what was received, for someone who has no role.
    pub fn why_no_role(&self) -> String {
        match self {
            Self::Listed(names) if names.is_empty() => "they are in no group".to_owned(),
            Self::Listed(names) => {
                format!("none of their groups has a role: `{}`", names.join("`, `"))
            }
            Self::MissingClaim { claim, received } => format!(
                "the claim `{claim}` is missing, so check `groups_claim` and `scopes`; the \
                 provider sent {}",
                received.join(", ")
            ),
        }
    }
}

/// The answer to a later check of a user.
pub(crate) enum Membership {
    Groups(Groups),
    /// The provider no longer knows the user, or no longer vouches for them, for this reason.
    Refused(&'static str),
    /// The user is gone, and could not be told from a later one of the same name.
    GoneWithoutId,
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
