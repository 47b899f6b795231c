//! Where a Spark driver runs, which decides whether spark-submit reports its failure.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(super) const MASTER: &str = "spark.master";
pub(super) const DEPLOY_MODE: &str = "spark.submit.deployMode";

/// What is `None` is left to Spark's own settings.
#[derive(Serialize, Deserialize)]
pub(crate) struct Placement {
    pub master: Option<String>,
    pub deploy_mode: Option<String>,
}

impl Placement {
    /// Fills the gaps as spark-submit does. It must be called in the task's own process.
    pub fn with_defaults(&self) -> Self {
        let variable = |name| std::env::var(name).ok();
        let on_path = || {
            let path = std::env::var_os("PATH")?;
            let mut programs =
                std::env::split_paths(&path).map(|folder| folder.join("spark-submit"));
            Some(
                programs
                    .find_map(|program| program.canonicalize().ok())?
                    .parent()?
                    .parent()?
                    .into(),
            )
        };
        let home = || variable("SPARK_HOME").map(PathBuf::from).or_else(on_path);
        let folder =
            variable("SPARK_CONF_DIR").map(PathBuf::from).or_else(|| Some(home()?.join("conf")));
        let defaults =
            folder.and_then(|folder| std::fs::read(folder.join("spark-defaults.conf")).ok());
        let defaults = String::from_utf8_lossy(&defaults.unwrap_or_default()).into_owned();
        let default = |key: &str| {
            let is_separator =
                |character: char| character.is_whitespace() || "=:".contains(character);
            let pairs = defaults.lines().filter_map(|line| line.trim().split_once(is_separator));
            let (_, value) = pairs.rev().find(|(name, _)| *name == key)?;
            Some(value.trim_start_matches(is_separator).to_owned())
        };
        Self {
            master: self.master.clone().or_else(|| default(MASTER)).or_else(|| variable("MASTER")),
            deploy_mode: (self.deploy_mode.clone().or_else(|| default(DEPLOY_MODE)))
                .or_else(|| variable("DEPLOY_MODE")),
        }
    }

    /// On a standalone cluster and on Kubernetes, spark-submit exits with 0 when the driver fails.
    pub fn check(&self) -> Result<(), String> {
        let is_on_yarn = self.master.as_ref().is_some_and(|master| master.starts_with("yarn"));
        if self.deploy_mode.as_deref() == Some("cluster") && !is_on_yarn {
            return Err(
                "only on YARN does spark-submit report a driver that fails in cluster mode: \
                        use `deploy_mode: client`, or name YARN with `connection` or `master`"
                    .to_owned(),
            );
        }
        Ok(())
    }
}
