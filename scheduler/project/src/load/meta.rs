//! Reads an owner or an SLA that is written outside the project's files, such as in a dbt node's `meta`.

use landfall_scheduler::workflow::Sla;
use serde_json::{Value, json};

use super::task::read_sla;
use crate::report::{FileId, Reporter};
use crate::spec::values::parse_name;
use crate::yaml::{decode, parse};

/// Takes a name, or an object with a `name`, as dbt writes the owner of a group.
pub fn parse_owner(written: &Value) -> Result<String, String> {
    let name = written.get("name").unwrap_or(written).as_str().ok_or("expected a name")?;
    parse_name(name).map_err(|error| error.to_string())
}

/// Takes the keys of a task's `sla`, or just the time of day of its `by`.
pub fn parse_sla(written: &Value) -> Result<Sla, String> {
    let keys = if written.is_object() { written.clone() } else { json!({"by": written}) };
    let report = Reporter::new(vec![String::new()]);
    let tree = parse(keys.to_string().as_bytes(), FileId::SETTINGS, &report);
    let sla = tree.and_then(|tree| read_sla(decode(&tree, "sla", &report)?, &tree, &report));
    match report.errors_of(FileId::SETTINGS).0.into_iter().next() {
        Some(problem) => {
            Err(problem.message + &problem.hint.map(|hint| format!("; {hint}")).unwrap_or_default())
        }
        None => sla.ok_or_else(|| "an SLA has either `by` or `within`".to_owned()),
    }
}
