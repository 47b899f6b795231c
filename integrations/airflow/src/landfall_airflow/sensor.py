"""A sensor that waits for a task of Landfall's."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from landfall_airflow import settings
from landfall_airflow.client import LandfallAway

if TYPE_CHECKING:
    from airflow.sdk import BaseSensorOperator, Context
    from airflow.sdk.exceptions import AirflowSkipException
else:
    try:
        from airflow.sdk import BaseSensorOperator
    except ImportError:
        from airflow.sensors.base import BaseSensorOperator
    try:
        from airflow.sdk.exceptions import AirflowSkipException
    except ImportError:
        from airflow.exceptions import AirflowSkipException


class LandfallSensor(BaseSensorOperator):
    """Waits until `workflow`/`task` has succeeded in every run of a business date.

    It keeps waiting after a failure, which someone may fix, and while Landfall is down.

    :param ds: the business date; by default the day before this run's tick, in the DAG's zone.
    """

    # Landfall reads the first two from Airflow's API, and draws the edge.
    template_fields: Sequence[str] = ("landfall_workflow", "landfall_task", "ds")

    def __init__(self, *, workflow: str, task: str, ds: str | None = None, **keys: Any) -> None:
        super().__init__(**keys)
        self.landfall_workflow = workflow
        self.landfall_task = task
        self.ds = ds

    def poke(self, context: Context) -> bool:
        workflow, task = self.landfall_workflow, self.landfall_task
        ds = self.ds or self._business_date(context)
        try:
            state = settings.client().get("workflows", workflow, "tasks", task, "dates", ds)[
                "state"
            ]
        except LandfallAway as error:
            self.log.warning("%s", error)
            return False
        self.log.info("%s/%s for %s: %s", workflow, task, ds, state)
        if state == "skipped":
            raise AirflowSkipException(f"{workflow}/{task} was skipped for {ds}")
        return bool(state == "success")

    def _business_date(self, context: Context) -> str:
        run: Any = context["dag_run"]
        tick = getattr(run, "run_after", None) or run.data_interval_end
        return str(tick.astimezone(self.dag.timezone).date() - timedelta(days=1))
