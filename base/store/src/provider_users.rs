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
    /// Since when the provider has refused the user, or has given them no role.
    pub refused_at: Option<Moment>,
    pub refresh_token: Option<String>,
    /// Also identifies the claim: a login or a later claim changes the stored value.
    claimed_until: Moment,
}

impl UserCheck {
    /// Whether a suspension has been recorded, which may be later than the lapse of the roles.
    pub fn is_suspended(&self) -> bool {
        self.valid_until == Moment::default()
    }

    /// Ends the user's access at a time that is past on every node's clock.
    pub fn suspend(&mut self) {
        self.valid_until = Moment::default();
    }
}

impl Store {
    pub async fn provider_user(&self, provider: Provider, subject: &str) -> Result<Option<User>> {
        let query = sql!("FROM users WHERE provider = $1 AND subject = $2", provider, subject);
        query.selecting::<User>().first(&self.reader).await
    }

    pub async fn suspended_user_names(&self, now: Moment) -> Result<Vec<String>> {
        let text = "SELECT name FROM users WHERE valid_until <= $1";
        let rows: Vec<(String,)> = sql!(text, now).all(&self.reader).await?;
        Ok(rows.into_iter().map(|(name,)| name).collect())
    }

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
                        refresh_token = coalesce($6, refresh_token),
                        claimed_until = NULL, refused_at = NULL
                    WHERE provider = $1 AND subject = $2 RETURNING name";
        let User { provider, subject, roles, valid_until, .. } = user;
        let update =
            sql!(text, provider, subject, roles, valid_until, next_check_at, refresh_token);
        Ok(update.first(&self.writer).await?.map(|(name,)| name))
    }

    /// Suspends the user whose login was refused. Returns their name, unless there is no such user
    /// or they were refused already.
    pub async fn record_provider_refusal(
        &self,
        provider: Provider,
        subject: &str,
        refresh_token: Option<&str>,
        now: Moment,
    ) -> Result<Option<String>> {
        let text = "UPDATE users
                    SET valid_until = 0, refused_at = $4, claimed_until = NULL,
                        refresh_token = coalesce($3, refresh_token)
                    WHERE provider = $1 AND subject = $2 AND refused_at IS NULL RETURNING name";
        let update = sql!(text, provider, subject, refresh_token, now);
        Ok(update.first(&self.writer).await?.map(|(name,)| name))
    }

    pub async fn end_sessions(&self, name: &str) -> Result<()> {
        let text = "DELETE FROM tokens WHERE user_name = $1 AND kind = 'session'";
        sql!(text, name).run(&self.writer).await.map(drop)
    }

    /// Makes the provider's users due, and lets nobody's roles last beyond `valid_until`. Other
    /// nodes keep their claims.
    pub async fn restart_user_checks(
        &self,
        provider: Provider,
        now: Moment,
        valid_until: Moment,
    ) -> Result<()> {
        let cap = sql!("UPDATE users SET valid_until = $1 WHERE valid_until > $1", valid_until);
        cap.run(&self.writer).await?;
        let text = "UPDATE users SET next_check_at = $2 WHERE provider = $1";
        sql!(text, provider, now).run(&self.writer).await.map(drop)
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
        let text = "SELECT name FROM users
                    WHERE provider = $1 AND next_check_at <= $2 AND coalesce(claimed_until, 0) <= $2
                    ORDER BY next_check_at LIMIT $3";
        let due: Vec<(String,)> = sql!(text, provider, now, limit).all(&self.reader).await?;
        let mut checks = Vec::new();
        for (name,) in due {
            let text = "UPDATE users SET claimed_until = $4
                        WHERE name = $1 AND provider = $2 AND next_check_at <= $3
                            AND coalesce(claimed_until, 0) <= $3
                        RETURNING subject, roles, valid_until, refused_at, refresh_token";
            let claim = sql!(text, name, provider, now, claimed_until).first(&self.writer).await?;
            checks.extend(claim.map(|(subject, roles, valid_until, refused_at, refresh_token)| {
                UserCheck {
                    name,
                    subject,
                    roles,
                    valid_until,
                    refused_at,
                    refresh_token,
                    claimed_until,
                }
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
        let UserCheck {
            name, roles, valid_until, refused_at, refresh_token, claimed_until, ..
        } = check;
        let text = "UPDATE users
                    SET roles = $3, valid_until = $4, refused_at = $5, refresh_token = $6,
                        next_check_at = $7, claimed_until = NULL
                    WHERE name = $1 AND claimed_until = $2";
        let update = sql!(
            text,
            name,
            claimed_until,
            roles,
            valid_until,
            refused_at,
            refresh_token,
            next_check_at
        );
        Ok(update.run(&self.writer).await? > 0)
    }

    /// Removes the user with their sessions and tokens. Returns false if the claim no longer holds.
    pub async fn remove_checked_user(&self, check: &UserCheck) -> Result<bool> {
        let text = "DELETE FROM users WHERE name = $1 AND claimed_until = $2";
        Ok(sql!(text, check.name, check.claimed_until).run(&self.writer).await? > 0)
    }
}
