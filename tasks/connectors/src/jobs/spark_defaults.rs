//! Spark's own settings on the worker's machine.

use std::path::PathBuf;

use landfall_spec::tasks::spark_placement::{DEPLOY_MODE, MASTER, Placement};

/// Fills in missing settings as spark-submit does.
pub fn with_spark_defaults(given: &Placement) -> Placement {
    let variable = |name| std::env::var(name).ok();
    let on_path = || {
        let path = std::env::var_os("PATH")?;
        let mut programs = std::env::split_paths(&path).map(|folder| folder.join("spark-submit"));
        Some(programs.find_map(|program| program.canonicalize().ok())?.parent()?.parent()?.into())
    };
    let home = || variable("SPARK_HOME").map(PathBuf::from).or_else(on_path);
    let folder =
        variable("SPARK_CONF_DIR").map(PathBuf::from).or_else(|| Some(home()?.join("conf")));
    let defaults = folder.and_then(|folder| std::fs::read(folder.join("spark-defaults.conf")).ok());
    let defaults = String::from_utf8_lossy(&defaults.unwrap_or_default()).into_owned();
    let default = |key: &str| {
        let is_separator = |character: char| character.is_whitespace() || "=:".contains(character);
        let pairs = defaults.lines().filter_map(|line| line.trim().split_once(is_separator));
        let (_, value) = pairs.rev().find(|(name, _)| *name == key)?;
        Some(value.trim_start_matches(is_separator).to_owned())
    };
    Placement {
        master: given.master.clone().or_else(|| default(MASTER)).or_else(|| variable("MASTER")),
        deploy_mode: (given.deploy_mode.clone().or_else(|| default(DEPLOY_MODE)))
            .or_else(|| variable("DEPLOY_MODE")),
    }
}
