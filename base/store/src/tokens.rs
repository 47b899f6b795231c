//! API tokens and login sessions, looked up by the digest of their secret.

use landfall_model::time::Moment;

use crate::statement::insert;
use crate::{Result, Store};

record! {
    pub struct Token {
        /// A public identifier, shown in lists and in the audit log.
        pub id: String,
        pub digest: String,
        pub kind: TokenKind,
        pub name: String,
        /// The user that the token acts for. `None` for a service token.
        pub user_name: Option<String>,
        pub roles: Vec<String>,
        pub created_at: Moment,
        pub created_by: String,
        pub expires_at: Option<Moment>,
        pub revoked_at: Option<Moment>,
        pub last_used_at: Option<Moment>,
    }
}

landfall_model::named_enum! {
    pub enum TokenKind {
        Api,
        Session,
    }
}

stored_by_name!(TokenKind);

impl Store {
    pub async fn add_token(&self, token: &Token) -> Result<()> {
        let mut connection = self.writer.acquire().await?;
        insert(&mut connection, "tokens", std::slice::from_ref(token), "").await.map(drop)
    }

    pub async fn token(&self, id: &str) -> Result<Option<Token>> {
        sql!("FROM tokens WHERE id = $1", id).selecting::<Token>().first(&self.reader).await
    }

    pub async fn token_with_digest(&self, digest: &str) -> Result<Option<Token>> {
        sql!("FROM tokens WHERE digest = $1", digest).selecting::<Token>().first(&self.reader).await
    }

    /// Lists API tokens in id order, optionally for one user.
    pub async fn tokens(
        &self,
        user: Option<&str>,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<Token>> {
        let query = sql!("FROM tokens WHERE kind = 'api'").selecting::<Token>();
        let query = query.and("user_name = ?", user).and("id > ?", after);
        query.then("ORDER BY id LIMIT ?", limit).all(&self.reader).await
    }

    /// Revokes a token. Revoking it again keeps the original time.
    pub async fn revoke_token(&self, id: &str, at: Moment) -> Result<()> {
        let text = "UPDATE tokens SET revoked_at = $2 WHERE id = $1 AND revoked_at IS NULL";
        sql!(text, id, at).run(&self.writer).await.map(drop)
    }

    pub async fn record_token_use(&self, id: &str, at: Moment) -> Result<()> {
        let update = sql!("UPDATE tokens SET last_used_at = $2 WHERE id = $1", id, at);
        update.run(&self.writer).await.map(drop)
    }
}
