//! Users, and their failed logins.

use landfall_scheduler::time::Moment;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    pub struct User {
        pub name: String,
        pub password_hash: String,
        pub roles: Vec<String>,
        pub created_at: Moment,
        pub created_by: String,
    }
}

record! {
    pub struct LoginFailure {
        /// Not the name itself, since people type passwords into the wrong box.
        pub name_digest: String,
        pub address: String,
        pub at: Moment,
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

    /// By name.
    pub async fn users(&self, after: Option<&str>, limit: u32) -> Result<Vec<User>> {
        let query = sql!("FROM users WHERE true").selecting::<User>().and("name > ?", after);
        query.then("ORDER BY name LIMIT ?", limit).all(&self.reader).await
    }

    /// Returns whether there is such a user.
    pub async fn set_roles(&self, name: &str, roles: &[String]) -> Result<bool> {
        let update = sql!("UPDATE users SET roles = $2 WHERE name = $1", name, roles.to_vec());
        Ok(update.run(&self.writer).await? > 0)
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

    /// With the user's tokens and sessions. Returns whether there was such a user.
    pub async fn remove_user(&self, name: &str) -> Result<bool> {
        Ok(sql!("DELETE FROM users WHERE name = $1", name).run(&self.writer).await? > 0)
    }

    pub async fn add_login_failure(&self, failure: &LoginFailure) -> Result<()> {
        let mut connection = self.writer.acquire().await?;
        insert(&mut connection, "login_failures", std::slice::from_ref(failure), "").await.map(drop)
    }

    /// Those after `since` with this name or from this address, newest first.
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

    /// Forgets a name's failures from one address, or from all.
    pub async fn forget_login_failures(
        &self,
        name_digest: &str,
        address: Option<&str>,
    ) -> Result<()> {
        let removal = sql!("DELETE FROM login_failures WHERE name_digest = $1", name_digest);
        removal.and("address = ?", address).run(&self.writer).await.map(drop)
    }
}
