//! The addresses of pages, and links to them.

use std::fmt::Display;

use landfall_model::time::Moment;
use landfall_predictor::input::Named;
use landfall_web::Link;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn encoded(value: &dyn Display) -> String {
    utf8_percent_encode(&value.to_string(), UNSAFE).to_string()
}

pub fn workflow(name: &str) -> Link {
    Link::new(name, path!("/workflows/{}", name))
}

pub fn table(id: &str) -> Link {
    // A browser would take a bare `.` or `..` as a step in the path.
    let prefix = if matches!(id, "." | "..") { "table:" } else { "" };
    Link::new(id, path!("/tables/{}{}", prefix, id))
}

pub fn run(id: i64) -> Link {
    Link::new(t!("Run {id}", id), path!("/runs/{}", id))
}

pub fn incident(id: i64) -> Link {
    Link::new(t!("Incident {id}", id), path!("/incidents/{}", id))
}

/// A test run's files are not published, and have the negative of its id.
pub fn release(id: i64) -> Link {
    if id < 0 {
        return Link::new(t!("Unpublished draft"), run(-id).href);
    }
    Link::new(t!("Release {id}", id), path!("/releases/{}", id))
}

/// Links to the instance if its run exists, and otherwise to the task.
pub fn task(workflow: &str, task: &str, run: Option<i64>) -> Link {
    let href = match run {
        Some(run) => path!("/runs/{}/tasks/{}", run, task),
        None => path!("/workflows/{}/tasks/{}", workflow, task),
    };
    Link::new(format!("{workflow}/{task}"), href)
}

pub fn instance(named: &Named) -> Link {
    task(&named.workflow, &named.task, named.run.parse().ok())
}

/// Like [`task`], but omits the workflow from the label.
pub fn own_task(workflow: &str, name: &str, run: Option<i64>) -> Link {
    Link::new(name, task(workflow, name, run).href)
}

/// Links to an SLA's page. Without a tick, it shows the earliest run with the SLA still open.
pub fn sla(workflow: &str, task: &str, tick: Option<Moment>) -> Link {
    let query = tick.map(|tick| path!("?tick={}", tick.0)).unwrap_or_default();
    Link::new(format!("{workflow}/{task}"), path!("/slas/{}/{}", workflow, task) + &query)
}
