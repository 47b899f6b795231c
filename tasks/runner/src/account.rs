//! The system user that a task runs as.

use std::ffi::{CString, OsString};

use nix::unistd::{Gid, Uid, User, getgrouplist, setfsgid, setfsuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: OsString,
}

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("this machine has no user `{0}`")]
    Unknown(String),
    #[error("cannot look up user `{0}`: {1}")]
    Lookup(String, nix::Error),
    #[error("only a service that runs as root can run tasks as user `{0}`")]
    NotRoot(String),
}

impl Account {
    /// Runs `work` with the file permissions of this account and its primary group.
    pub fn with_file_permissions<T>(&self, work: impl FnOnce() -> T) -> T {
        let (group, user) = (setfsgid(self.gid.into()), setfsuid(self.uid.into()));
        let result = work();
        setfsuid(user);
        setfsgid(group);
        result
    }

    /// Looks up the account to switch to. Returns `None` if this process already runs as that user.
    pub fn named(name: &str) -> Result<Option<Self>, AccountError> {
        let unknown = || AccountError::Unknown(name.to_owned());
        let failed = |cause| AccountError::Lookup(name.to_owned(), cause);
        let user = User::from_name(name).map_err(failed)?.ok_or_else(unknown)?;
        if user.uid == Uid::effective() {
            return Ok(None);
        }
        if !Uid::effective().is_root() {
            return Err(AccountError::NotRoot(user.name));
        }
        let groups = getgrouplist(&CString::new(name).map_err(|_| unknown())?, user.gid);
        Ok(Some(Self {
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups: groups.map_err(failed)?.into_iter().map(Gid::as_raw).collect(),
            home: user.dir.into(),
            name: user.name,
        }))
    }
}
