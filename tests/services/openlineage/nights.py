"""Sends synthetic nights of a DAG through OpenLineage's client. Tonight's `extract` hangs."""

import os
import sys
from datetime import UTC, datetime, timedelta

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import (
    DatasetEvent,
    InputDataset,
    Job,
    JobEvent,
    OutputDataset,
    Run,
    RunEvent,
    RunState,
    StaticDataset,
)
from openlineage.client.facet_v2 import nominal_time_run, parent_run
from openlineage.client.uuid import generate_new_uuid

DATABASE = "postgres://db:5432"
transport = {
    "type": "http",
    "url": sys.argv[1],
    "timeout": 60,
    "compression": "gzip",
    "auth": {"type": "api_key", "apiKey": os.environ["LANDFALL_TOKEN"]},
}
client = OpenLineageClient(config={"transport": transport})


def emit(state, time, name, run, **datasets):
    job = Job("prod", name)
    client.emit(RunEvent(eventType=state, eventTime=time.isoformat(), run=run, job=job, **datasets))


def night(tick, hangs):
    nominal = nominal_time_run.NominalTimeRunFacet(tick.isoformat())
    dag = Run(str(generate_new_uuid()), {"nominalTime": nominal})
    parent = parent_run.ParentRunFacet(parent_run.Run(dag.runId), parent_run.Job("prod", "orders"))
    emit(RunState.START, tick, "orders", dag)
    steps = {
        "orders.extract": {"outputs": [OutputDataset(DATABASE, "shop.ods.orders")]},
        "orders.report": {"inputs": [InputDataset(DATABASE, "shop.ods.orders")]},
    }
    time = tick
    for name, datasets in steps.items():
        run = Run(str(generate_new_uuid()), {"parent": parent})
        emit(RunState.START, time, name, run)
        if hangs:
            return
        time += timedelta(minutes=20)
        emit(RunState.COMPLETE, time, name, run, **datasets)
    emit(RunState.COMPLETE, time, "orders", dag)


now = datetime.now(UTC)
client.emit(JobEvent(eventTime=now.isoformat(), job=Job("prod", "orders")))
client.emit(
    DatasetEvent(eventTime=now.isoformat(), dataset=StaticDataset(DATABASE, "shop.ods.orders"))
)
tonight = (now - timedelta(minutes=50)).replace(second=0, microsecond=0)
for days in range(8, -1, -1):
    night(tonight - timedelta(days=days), hangs=days == 0)
