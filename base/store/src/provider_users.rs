//! The users of identity providers: their logins, and the periodic checks of their groups.

use landfall_model::time::Moment;

use crate::users::{Provider, User};
use crate::{Result, Store};

/// One node's claim to check a user. It has no `Debug`, because it holds a secret.
pub struct UserCheck {
    pub name: String,
    pub subject: String,
    pub roles: Vec<String>,
    pub valid_until: Moment,
    pub refresh_token: Option<String>,
    /// Also identifies the claim: a login or a later claim changes the stored value.
    claimed_until: Moment,
}

impl Store {
    /// Adds or updates the user with this provider and subject, and returns their stored name,
    /// which never changes. Returns `None` if they are new and another user has the name.
    pub async fn record_provider_login(
        &self,
        user: &User,
        refresh_token: Option<&str>,
        next_check_at: Moment,
    ) -> Result<Option<String>> {
        self.add_user(user).await?;
        let text = "UPDATE users
                    SET roles = $3, valid_until = $4, next_check_at = $5,
                        refresh_token = coalesce($6, refresh_token)
                    WHERE provider = $1 AND subject = $2 RETURNING name";
        let User { provider, subject, roles, valid_until, .. } = user;
        let update =
            sql!(text, provider, subject, roles, valid_until, next_check_at, refresh_token);
        Ok(update.first(&self.writer).await?.map(|(name,)| name))
    }

    /// Removes a user with their sessions and tokens.
    pub async fn remove_provider_user(&self, provider: Provider, subject: &str) -> Result<()> {
        let text = "DELETE FROM users WHERE provider = $1 AND subject = $2";
        sql!(text, provider, subject).run(&self.writer).await.map(drop)
    }

    /// Claims users who are due for a check. Only one node gets each, since a provider may revoke
    /// a refresh token that is used twice.
    pub async fn claim_user_checks(
        &self,
        provider: Provider,
        now: Moment,
        claimed_until: Moment,
        limit: u32,
    ) -> Result<Vec<UserCheck>> {
        let text = "SELECT name FROM users WHERE provider = $1 AND next_check_at <= $2
                    ORDER BY next_check_at LIMIT $3";
        let due: Vec<(String,)> = sql!(text, provider, now, limit).all(&self.reader).await?;
        let mut checks = Vec::new();
        for (name,) in due {
            let text = "UPDATE users SET next_check_at = $4
                        WHERE name = $1 AND provider = $2 AND next_check_at <= $3
                        RETURNING subject, roles, valid_until, refresh_token";
            let claim = sql!(text, name, provider, now, claimed_until).first(&self.writer).await?;
            checks.extend(claim.map(|(subject, roles, valid_until, refresh_token)| UserCheck {
                name,
                subject,
                roles,
                valid_until,
                refresh_token,
                claimed_until,
            }));
        }
        Ok(checks)
    }

    /// Stores the fields of `check`. Returns false if its claim no longer holds.
    pub async fn finish_user_check(
        &self,
        check: &UserCheck,
        next_check_at: Moment,
    ) -> Result<bool> {
        let UserCheck { name, roles, valid_until, refresh_token, claimed_until, .. } = check;
        let text = "UPDATE users
                    SET roles = $3, valid_until = $4, refresh_token = $5, next_check_at = $6
                    WHERE name = $1 AND next_check_at = $2";
        let update =
            sql!(text, name, claimed_until, roles, valid_until, refresh_token, next_check_at);
        Ok(update.run(&self.writer).await? > 0)
    }

    /// Removes the user with their sessions and tokens. Returns false if the claim no longer holds.
    pub async fn remove_checked_user(&self, check: &UserCheck) -> Result<bool> {
        let text = "DELETE FROM users WHERE name = $1 AND next_check_at = $2";
        Ok(sql!(text, check.name, check.claimed_until).run(&self.writer).await? > 0)
    }
}
