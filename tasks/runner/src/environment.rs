//! The environment variables of a task.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use landfall_spec::MAX_ARGUMENT_BYTES;

use crate::account::Account;

/// The only variables that a task inherits from the worker.
const INHERITED_VARIABLES: &[&str] = &[
    "DATAX_HOME",
    "HADOOP_CONF_DIR",
    "HADOOP_HOME",
    "HIVE_HOME",
    "HOME",
    "JAVA_HOME",
    "KRB5_CONFIG",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SPARK_CONF_DIR",
    "SPARK_HOME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "USER",
    "YARN_CONF_DIR",
];

pub type Variables = BTreeMap<OsString, OsString>;

pub fn inherited_variables() -> Variables {
    let is_inherited =
        |name: &OsString| INHERITED_VARIABLES.iter().any(|&inherited| name == inherited);
    std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect()
}

/// Merges the worker's, the user's and the task's variables. Later ones take precedence.
pub fn task_variables(
    inherited: &Variables,
    account: Option<&Account>,
    own: Vec<(String, String)>,
    output: &Path,
) -> Result<Variables, String> {
    let mut env = inherited.clone();
    if let Some(Account { name, home, .. }) = account {
        env.insert("HOME".into(), home.clone());
        env.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.into())));
    }
    env.extend(own.into_iter().map(|(name, value)| (name.into(), value.into())));
    env.insert("LANDFALL_OUTPUT".into(), output.into());
    match env.iter().find(|(_, value)| value.len() > MAX_ARGUMENT_BYTES) {
        Some((name, _)) => Err(format!("the value of {} is larger than 120 KiB", name.display())),
        None => Ok(env),
    }
}
