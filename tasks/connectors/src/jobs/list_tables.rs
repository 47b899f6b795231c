//! Lists the tables that a `sync` task's `tables` match.

use std::collections::{BTreeSet, HashMap};

use landfall_spec::JobReport;
use landfall_spec::sql::Statement;
use landfall_spec::tasks::sync::{ListTablesJob, TABLES_OUTPUT};
use regex::RegexSet;

use crate::database::{OnTarget, SessionPurpose};
use crate::systems::database_of;
use crate::{JobContext, Result};

/// Starts the names of the tables that Landfall keeps in a sink.
const OWN_PREFIX: &str = "landfall_";

pub async fn run(job: &ListTablesJob, context: &JobContext, report: &mut JobReport) -> Result<()> {
    let (target, database) = (&job.target, database_of(&job.target)?);
    let mut session = context.sessions.open(database, target, SessionPurpose::Source).await?;
    let query = Statement::plain(database.profile().tables_query);
    let rows = session.fetch_all(&query).await.on_target(target)?;
    session.close().await.on_target(target)?;
    let (patterns, exceptions) = (matcher(&job.patterns)?, matcher(&job.exceptions)?);
    let (mut tables, mut schemas) = (BTreeSet::new(), BTreeSet::new());
    for row in rows {
        let [schema, name, is_current] = [0, 1, 2].map(|at| row[at].text().unwrap_or_default());
        let is_wanted = job.schema.as_ref().map_or(is_current == "1", |wanted| *wanted == schema);
        if is_wanted
            && patterns.is_match(&name)
            && !exceptions.is_match(&name)
            && !name.starts_with(OWN_PREFIX)
        {
            tables.insert(name);
        }
        schemas.insert(schema);
    }
    // A pattern that matches nothing is probably misspelt.
    let matched = BTreeSet::from_iter(tables.iter().flat_map(|table| patterns.matches(table)));
    if let Some(unmatched) = (0..job.patterns.len()).find(|pattern| !matched.contains(pattern)) {
        let schema = job
            .schema
            .as_ref()
            .map_or(String::new(), |schema| format!(" of the schema `{schema}`"));
        let schemas = match Vec::from_iter(schemas.into_iter().take(20)).join("`, `") {
            none if none.is_empty() => "it shows no tables at all".to_owned(),
            names => format!("it has tables in `{names}`"),
        };
        let pattern = &job.patterns[unmatched];
        return Err(format!(
            "no table{schema} matches `{pattern}` on `{}`; {schemas}",
            target.name
        ));
    }
    let mut folded = HashMap::new();
    if let Some((one, other)) =
        tables.iter().find_map(|table| Some((folded.insert(table.to_lowercase(), table)?, table)))
    {
        return Err(format!(
            "`{one}` and `{other}` differ only in case, so they could be copied to one table; list \
             them under `except_tables`, and copy each with a task of its own"
        ));
    }
    tables.iter().for_each(|table| println!("{table}"));
    report
        .outputs
        .insert(TABLES_OUTPUT.to_owned(), serde_json::Value::from_iter(tables).to_string());
    Ok(())
}

fn matcher(patterns: &[String]) -> Result<RegexSet> {
    let expressions = patterns.iter().map(|pattern| {
        format!("(?is)^{}$", regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", "."))
    });
    RegexSet::new(expressions).map_err(|error| error.to_string())
}
