//! Listing, draining and removing workers.

use std::collections::BTreeMap;

use landfall_engine::{Condition, WorkerStatus};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::policy::{Operator, Viewer, Writes};
use crate::access::{Caller, Role};
use crate::context::ReplyFormatter;
use crate::{Call, Page, Paging, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub name: String,
    pub host: String,
    pub version: String,
    /// `ready`, `low_on_memory`, `faulty`, `silent`, `drained`, `stopping`, `stopped` or `lost`.
    /// Only `ready` workers accept new attempts.
    pub state: String,
    /// By queue. `*` stands for the slots that other queues share.
    pub slots: BTreeMap<String, u32>,
    pub running: u32,
    pub drained_by: Option<String>,
    /// For a `faulty` worker, why it could not start an attempt.
    pub fault: Option<String>,
    #[schema(format = DateTime)]
    pub heard_at: String,
    /// The host's total CPU usage, from 0 to 1.
    pub cpu: f32,
    pub memory_total_bytes: u64,
    pub memory_free_bytes: u64,
    /// The worker accepts no new attempts with less free memory than this.
    pub min_free_memory_bytes: u64,
    pub disk_total_bytes: u64,
    pub disk_free_bytes: u64,
}

impl Worker {
    fn of(status: WorkerStatus, view: &ReplyFormatter) -> Self {
        let WorkerStatus { record, condition, running } = status;
        let fault = record.fault.filter(|_| condition == Condition::Faulty);
        Self {
            name: record.name,
            host: record.host,
            version: record.version,
            state: condition.word().to_owned(),
            slots: record.slots,
            running,
            drained_by: record.drained_by,
            fault: fault.map(|fault| view.text(&fault)),
            heard_at: view.time(record.heard_at),
            cpu: record.usage.cpu,
            memory_total_bytes: record.usage.memory_total,
            memory_free_bytes: record.usage.memory_free,
            min_free_memory_bytes: record.least_memory,
            disk_total_bytes: record.usage.disk_total,
            disk_free_bytes: record.usage.disk_free,
        }
    }
}

pub async fn list_workers(call: &Call<Viewer>, paging: Paging) -> Result<Page<Worker>> {
    let (workers, view) = (call.engine().workers().await?, call.view());
    Ok(paging.slice(workers)?.map(|worker| Worker::of(worker, &view)))
}

pub async fn get_worker(call: &Call<Viewer>, name: String) -> Result<Worker> {
    Ok(Worker::of(call.engine().worker(&name).await?, &call.view()))
}

pub async fn drain_worker(call: &Call<Operator, Writes>, name: String) -> Result<Worker> {
    must_operate_all(&call.caller)?;
    let drained = call.engine().drain_worker(&name, Some(&call.caller.name)).await?;
    Ok(Worker::of(drained, &call.view()))
}

pub async fn resume_worker(call: &Call<Operator, Writes>, name: String) -> Result<Worker> {
    must_operate_all(&call.caller)?;
    Ok(Worker::of(call.engine().drain_worker(&name, None).await?, &call.view()))
}

pub async fn forget_worker(call: &Call<Operator, Writes>, name: String) -> Result<Worker> {
    must_operate_all(&call.caller)?;
    Ok(Worker::of(call.engine().forget_worker(&name).await?, &call.view()))
}

fn must_operate_all(caller: &Caller) -> Result<()> {
    caller.roles.require(&Role::Operator(None), "changing a worker, which serves every owner,")
}
