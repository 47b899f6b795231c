//! Reads the owner and the SLA in a dbt node's `meta`.

use landfall_scheduler::workflow::Sla;
use serde_json::Value;

use super::graph::GraphNode;
use crate::load::meta::{parse_owner, parse_sla};
use crate::report::{Location, Reporter};

/// Other tools use the same key in other forms, so one that is not a name is only a warning.
pub(super) fn owner(node: &GraphNode, location: Location, report: &Reporter) -> Option<String> {
    let name = parse_owner(node.owner.as_ref()?).ok();
    if name.is_none() {
        let message = format!("the `meta.owner` of `{}` is not a name, and is ignored", node.name);
        report.warn(location, message, "write `owner: NAME`, or put that under `meta.landfall`");
    }
    name
}

/// Text that is no time of day may be meant for another tool, and is only a warning.
pub(super) fn sla(node: &GraphNode, location: Location, report: &Reporter) -> Option<Sla> {
    let written = node.sla.as_ref()?;
    let problem = match parse_sla(written) {
        Ok(sla) => return Some(sla),
        Err(problem) => problem,
    };
    let hint =
        "write `sla: {by: \"07:00\"}` or `sla: {within: 90m}`, under `meta` or `meta.landfall`";
    match written {
        Value::Object(_) => {
            let message = format!("in the `meta.sla` of `{}`: {problem}", node.name);
            report.error(location, message, hint);
        }
        _ => report.warn(
            location,
            format!("the `meta.sla` of `{}` is no deadline, and is ignored", node.name),
            hint,
        ),
    }
    None
}
