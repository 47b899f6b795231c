//! The options that set the parameters of a run started by hand.

use std::collections::BTreeMap;

use clap::Args;
use landfall_spec::FULL_REFRESH;

#[derive(Args)]
pub struct RunParameters {
    /// Set one of the tasks' params; may be repeated
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
    /// Make this sync task accept its source's current columns and, if incremental, replace all of
    /// the sink's rows, or rebuild this dbt model; may be repeated
    #[arg(long, value_name = "TASK")]
    full_refresh: Vec<String>,
}

impl RunParameters {
    pub fn into_map(self) -> BTreeMap<String, String> {
        let refreshed = (!self.full_refresh.is_empty())
            .then(|| (FULL_REFRESH.to_owned(), self.full_refresh.join(",")));
        self.params.into_iter().chain(refreshed).collect()
    }
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it needs a name, `=` and a value")?;
    Ok((name.to_owned(), value.to_owned()))
}
