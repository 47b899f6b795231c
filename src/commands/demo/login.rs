//! The demo's one user, and the address that fills in their login.

use std::path::PathBuf;
use std::time::Duration;

use landfall_app::access::{Password, Role, new_secret};
use landfall_store::{Store, User};

use crate::failure::Failure;
use crate::node_file::NodeFile;

const USER: &str = "demo";

/// Adds an admin with a new random password.
pub async fn add_user(store: &Store) -> Result<Password, Failure> {
    let password = Password(new_secret().expose()[3..23].to_owned());
    let (hash, roles) = (password.hash().map_err(anyhow::Error::msg)?, vec![Role::Admin.into()]);
    let user = User::local(USER.into(), hash, roles, landfall_engine::now(), "landfall".into());
    store.add_user(&user).await?;
    Ok(password)
}

/// Prints the login URL once the service is listening.
pub async fn print(directory: PathBuf, Password(password): Password) {
    let url = loop {
        match NodeFile::read(&directory) {
            Ok(Some(node)) => break node.url,
            _ => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    };
    let address = format!("{url}/login#user={USER}&password={password}");
    eprintln!("\nOpen this in a browser, and press Log in:\n  {address}\n");
}
