"""The priority weight strategy."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from airflow.task.priority_strategy import PriorityWeightStrategy

from landfall_airflow import settings
from landfall_airflow.table import WeightTable

if TYPE_CHECKING:
    from airflow.models.taskinstance import TaskInstance


@cache
def table() -> WeightTable:
    return WeightTable(settings.client(), max(float(settings.setting("refresh_seconds", "30")), 1))


class LandfallWeight(PriorityWeightStrategy):
    """Landfall's weight for a task that leads to an SLA, and Airflow's usual one for any other."""

    def get_weight(self, ti: TaskInstance) -> int:
        # Airflow 2 asks again in the task's own process, which has no use for a table of its own.
        if ti.state in ("queued", "running") and ti.priority_weight is not None:
            return int(ti.priority_weight)
        table().start()
        weight = table().weight(ti.dag_id, ti.task_id, ti.run_id)
        return _downstream_weight(ti) if weight is None else weight


def _downstream_weight(ti: TaskInstance) -> int:
    """What Airflow's default rule gives. Its own class is private."""
    task = ti.task
    if task is None:
        return 1
    dag = task.get_dag()
    if dag is None:
        return int(task.priority_weight)
    below = task.get_flat_relative_ids(upstream=False)
    return int(task.priority_weight + sum(dag.task_dict[name].priority_weight for name in below))
