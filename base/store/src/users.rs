//! Users, and their failed logins.

use landfall_model::time::Moment;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    pub struct User {
        pub name: String,
        /// Empty for a provider's user.
        pub password_hash: String,
        pub roles: Vec<String>,
        pub created_at: Moment,
        pub created_by: String,
        /// `None` for a local user, as are `subject` and `valid_until`.
        pub provider: Option<Provider>,
        /// The provider's own permanent id for the user.
        pub subject: Option<String>,
        /// When the roles lapse, unless the provider confirms them again.
        pub valid_until: Option<Moment>,
    }
}

landfall_model::named_enum! {
    /// A kind of identity provider.
    pub enum Provider {
        Oidc,
        Ldap,
    }
}

stored_by_name!(Provider);

record! {
    pub struct LoginFailure {
        /// A digest, because people sometimes type their password into the name field.
        pub name_digest: String,
        pub address: String,
        pub at: Moment,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserChange {
    Applied,
    NoSuchUser,
    /// The change was rejected because it would leave no local admin.
    LastAdmin,
}

impl User {
    pub fn local(
        name: String,
        password_hash: String,
        roles: Vec<String>,
        created_at: Moment,
        created_by: String,
    ) -> Self {
        let (provider, subject, valid_until) = (None, None, None);
        Self { name, password_hash, roles, created_at, created_by, provider, subject, valid_until }
    }

    pub fn is_suspended(&self, now: Moment) -> bool {
        self.valid_until.is_some_and(|lapse| lapse <= now)
    }
}

impl Store {
    /// Returns whether the name was free.
    pub async fn add_user(&self, user: &User) -> Result<bool> {
        let mut connection = self.writer.acquire().await?;
        let users = std::slice::from_ref(user);
        Ok(insert(&mut connection, "users", users, "ON CONFLICT DO NOTHING").await? > 0)
    }

    pub async fn user(&self, name: &str) -> Result<Option<User>> {
        sql!("FROM users WHERE name = $1", name).selecting::<User>().first(&self.reader).await
    }

    /// Sorted by name.
    pub async fn users(&self, after: Option<&str>, limit: u32) -> Result<Vec<User>> {
        let query = sql!("FROM users WHERE true").selecting::<User>().and("name > ?", after);
        query.then("ORDER BY name LIMIT ?", limit).all(&self.reader).await
    }

    /// With no `roles`, removes the user with their tokens and sessions.
    pub async fn set_roles_or_remove(
        &self,
        name: &str,
        roles: Option<&[String]>,
    ) -> Result<UserChange> {
        let mut transaction = self.begin().await?;
        // Locked, so that two admins cannot remove each other at once.
        let lock = if self.embedded { "" } else { " FOR UPDATE" };
        let users = sql!("FROM users WHERE provider IS NULL ORDER BY name");
        let users = users.selecting::<User>().followed_by(lock);
        let users: Vec<User> = users.all(&mut *transaction).await?;
        let is_admin = |roles: &[String]| roles.iter().any(|role| role == "admin");
        let admins: Vec<_> = users.iter().filter(|user| is_admin(&user.roles)).collect();
        if matches!(admins[..], [last] if last.name == name) && !roles.is_some_and(is_admin) {
            return Ok(UserChange::LastAdmin);
        }
        let change = match roles {
            Some(roles) => {
                sql!("UPDATE users SET roles = $2 WHERE name = $1", name, roles.to_vec())
            }
            None => sql!("DELETE FROM users WHERE name = $1", name),
        };
        let changed = change.run(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(if changed > 0 { UserChange::Applied } else { UserChange::NoSuchUser })
    }

    /// Also ends the user's sessions. Returns whether there is such a user.
    pub async fn set_password(&self, name: &str, hash: &str) -> Result<bool> {
        let mut transaction = self.begin().await?;
        let update = sql!("UPDATE users SET password_hash = $2 WHERE name = $1", name, hash);
        let changed = update.run(&mut *transaction).await?;
        let sessions = sql!("DELETE FROM tokens WHERE user_name = $1 AND kind = 'session'", name);
        sessions.run(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(changed > 0)
    }

    pub async fn add_login_failure(&self, failure: &LoginFailure) -> Result<()> {
        let mut connection = self.writer.acquire().await?;
        insert(&mut connection, "login_failures", std::slice::from_ref(failure), "").await.map(drop)
    }

    /// Deletes a failure that was recorded ahead of a check that could not be made.
    pub async fn remove_login_failure(&self, failure: &LoginFailure) -> Result<()> {
        let LoginFailure { name_digest, address, at } = failure;
        let text = "DELETE FROM login_failures WHERE name_digest = $1 AND address = $2 AND at = $3";
        sql!(text, name_digest, address, at).run(&self.writer).await.map(drop)
    }

    /// Returns failed logins after `since` for this name or address, newest first.
    pub async fn login_failures(
        &self,
        name_digest: &str,
        address: &str,
        since: Moment,
    ) -> Result<Vec<LoginFailure>> {
        let text = "FROM login_failures WHERE (name_digest = $1 OR address = $2) AND at > $3
                    ORDER BY at DESC";
        sql!(text, name_digest, address, since).selecting::<LoginFailure>().all(&self.reader).await
    }

    /// Deletes a name's failed logins from one address, or from all.
    pub async fn clear_login_failures(
        &self,
        name_digest: &str,
        address: Option<&str>,
    ) -> Result<()> {
        let removal = sql!("DELETE FROM login_failures WHERE name_digest = $1", name_digest);
        removal.and("address = ?", address).run(&self.writer).await.map(drop)
    }
}
