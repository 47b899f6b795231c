//! `landfall tables`: the tables of a running service or, without their times, of a folder.

use std::path::Path;

use anyhow::anyhow;
use clap::Args;
use landfall_app::Page;
use landfall_app::use_cases::tables::{Table, TableDetail, TableQuery};

use super::tables_sql::{ScriptArguments, print_tables};
use crate::client::Remote;
use crate::client::output::Format;
use crate::failure::{BadInput as _, Failure};
use crate::project_folder::{self, pluralize};
use crate::table_text;

#[derive(Args)]
pub struct Arguments {
    /// A table, as NAME or CONNECTION:NAME [default: list them all]
    #[arg(value_name = "TABLE", value_parser = name)]
    table: Option<String>,
    /// List only the tables with this in their name
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// List only this owner's tables
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// List only the tables whose SLA is at risk, or whose writer has failed or is blocked
    #[arg(long)]
    in_trouble: bool,
    /// Show every line of a table's lineage and record, without a limit
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    script: ScriptArguments,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { mut table, search, owner, in_trouble, all, script, mut remote } = arguments;
    if let Some(path) = script.sql {
        return print_tables(&path, script.dialect, remote.format != Format::Table);
    }
    // The neighbouring commands take the project's folder in this place.
    if remote.directory.is_none() {
        let is_project = |text: &mut String| Path::new(text).join("landfall.yaml").is_file();
        remote.directory = table.take_if(is_project).map(Into::into);
    }
    let query = TableQuery { search, owner, in_trouble: in_trouble.then_some(true) };
    let Some(name) = table else {
        let tables = list(&remote, &query)?;
        return remote.format.show(&tables, || table_text::list(&tables));
    };
    if query.search.is_some() || query.owner.is_some() || in_trouble {
        return Err(anyhow!("--search, --owner and --in-trouble are for the list")).bad_input();
    }
    let detail = detail(&remote, &name)?;
    remote.format.show(&detail, || table_text::detail(&detail, all))
}

fn list(remote: &Remote, query: &TableQuery) -> Result<Vec<Table>, Failure> {
    if query.in_trouble.is_some() || remote.is_known()? {
        let Page { items, .. } = remote.connect()?.list(&["tables"], query, None)?;
        return Ok(items);
    }
    let project = load(remote)?;
    if let count @ 1.. = project.tables().unknown().len() {
        eprintln!("note: the SQL of {} was not understood in full", pluralize(count, "task"));
    }
    Ok(query
        .select(project.tables())
        .map_err(|error| anyhow::anyhow!(error.message))
        .bad_input()?
        .map(Table::of)
        .collect())
}

fn detail(remote: &Remote, name: &str) -> Result<TableDetail, Failure> {
    if remote.is_known()? {
        // URL normalisation would drop a bare `.` or `..`.
        let prefix = if matches!(name, "." | "..") { "table:" } else { "" };
        return remote.connect()?.get(&["tables", &format!("{prefix}{name}")]);
    }
    let project = load(remote)?;
    Ok(TableDetail::of(project.tables(), project.tables().find(name).bad_input()?))
}

fn load(remote: &Remote) -> Result<landfall_project::Project, Failure> {
    let project = project_folder::load(&remote.project())?;
    eprintln!("note: no service is running, so there are no landing times and no observed tasks");
    Ok(project)
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("a table's name is not empty") } else { Ok(text.to_owned()) }
}
