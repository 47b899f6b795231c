//! The demo's one user, and the address that fills in their login.

use std::time::Duration;

use landfall_app::access::{Password, Role, new_secret};
use landfall_engine::Engine;
use landfall_store::{Store, User};

use crate::node_file::NodeFile;

const USER: &str = "demo";

/// Prints the login URL once the service is listening. A demo that is started again gets its new
/// password only here, so that a start that fails cannot change that of a running demo.
pub async fn print(engine: Engine, password: Option<Password>, public_url: Option<String>) {
    let password = match password {
        Some(password) => Ok(password),
        None => new_password(engine.store()).await,
    };
    let password = match password {
        Ok(Password(password)) => password,
        Err(error) => return eprintln!("error: the demo's user has no new password: {error:#}"),
    };
    let url = loop {
        // A demo that was killed has left its own file behind.
        match NodeFile::read(&engine.settings().project_folder) {
            Ok(Some(node)) if node.pid == std::process::id() => break node.url,
            _ => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    };
    let address = format!("{}/login#user={USER}&password={password}", public_url.unwrap_or(url));
    eprintln!("\nOpen this in a browser, and press Log in:\n  {address}\n");
}

/// Adds the user as an admin, or replaces their password, of which only the hash was kept.
pub async fn new_password(store: &Store) -> anyhow::Result<Password> {
    let password = Password(new_secret().expose()[3..23].to_owned());
    let (hash, roles) = (password.hash().map_err(anyhow::Error::msg)?, vec![Role::Admin.into()]);
    let user = User::local(USER.into(), hash, roles, landfall_engine::now(), "landfall".into());
    if !store.add_user(&user).await? {
        store.set_password(USER, &user.password_hash).await?;
    }
    Ok(password)
}
