//! Derives observed workflows and runs from OpenLineage events.
//!
//! The events of one run id are merged into a [`JobRun`], which does not depend on their order. A
//! job that has children is a workflow, and they are its tasks. A job with neither children nor a
//! parent is a workflow with one task.

mod edges;
mod job_run;
mod known_job;
mod schedule;
mod workflow_run;

pub(crate) use self::edges::link;
pub use self::job_run::{Facets, Job, JobRun, Parent, Transition};
pub(crate) use self::known_job::{KnownJob, workflow_name};
pub use self::schedule::periodic_crontab;
pub(crate) use self::schedule::{Due, infer_schedule, tick_near};
pub(crate) use self::workflow_run::WorkflowRun;
