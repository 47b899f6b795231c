//! Where a Spark driver runs, which decides whether spark-submit reports its failure.

use serde::{Deserialize, Serialize};

pub const MASTER: &str = "spark.master";
pub const DEPLOY_MODE: &str = "spark.submit.deployMode";

/// Fields that are `None` come from Spark's own settings.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    pub master: Option<String>,
    pub deploy_mode: Option<String>,
}

impl Placement {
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
