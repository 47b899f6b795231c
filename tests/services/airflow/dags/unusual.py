"""DAGs whose runs wait, branch, are cut short or are left out. They start paused."""

import os
from datetime import timedelta
from pathlib import Path

import pendulum
from holiday_timetable import AfterHoliday

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import BranchPythonOperator
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, BaseOperator, BaseSensorOperator
except ImportError:
    from airflow import DAG
    from airflow.models import BaseOperator
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import BranchPythonOperator
    from airflow.sensors.base import BaseSensorOperator
    from airflow.triggers.temporal import TimeDeltaTrigger

DATES = {"start_date": pendulum.datetime(2024, 1, 1), "catchup": False}


class Never(BaseSensorOperator):
    def poke(self, context):
        return False


class Arrival(BaseSensorOperator):
    """A vendor's file, which is there at the second poke unless the run withholds it."""

    def poke(self, context):
        run = context["dag_run"]
        if (run.conf or {}).get("withheld"):
            self.poke_interval = 600
        file = Path(os.environ["AIRFLOW_HOME"], f"vendor {run.run_id}")
        has_arrived = file.exists()
        file.touch()
        return has_arrived


class Deferring(BaseOperator):
    """No triggerer runs, so the scheduler queues it again at its timeout, and it then fails."""

    def execute(self, context):
        trigger = TimeDeltaTrigger(timedelta(days=1))
        self.defer(trigger=trigger, method_name="execute", timeout=timedelta(seconds=10))


for name, timeout in [("marked", None), ("timed_out", timedelta(seconds=20))]:
    with DAG(name, schedule=None, dagrun_timeout=timeout, **DATES):
        wait = Never(task_id="wait", mode="reschedule", poke_interval=600)
        wait >> EmptyOperator(task_id="report")

with DAG("skipping", schedule=None, **DATES):
    broken = BashOperator(task_id="broken", bash_command="false")
    # Airflow takes this exit status as a skip.
    optional = BashOperator(task_id="optional", bash_command="exit 99", trigger_rule="all_done")
    broken >> [EmptyOperator(task_id="mart"), optional]
    optional >> EmptyOperator(task_id="report")

with DAG("deferring", schedule=None, **DATES):
    Deferring(task_id="wait", pool="counted")

with DAG("vendor", schedule=None, **DATES):
    # A busy Airflow fails it if the result of one poke arrives after the next is due.
    retries = {"retries": 9, "retry_delay": timedelta(seconds=1)}
    wait = Arrival(
        task_id="wait", mode="reschedule", poke_interval=10, priority_weight=9, **retries
    )
    wait >> EmptyOperator(task_id="report")

with DAG("choosing", schedule=None, **DATES):
    choose = BranchPythonOperator(
        task_id="choose", python_callable=lambda dag_run: dag_run.conf["arm"]
    )
    arms = [BashOperator(task_id="slow", bash_command="sleep 1"), EmptyOperator(task_id="quick")]
    choose >> arms >> EmptyOperator(task_id="report", trigger_rule="none_failed_min_one_success")

with DAG("holidays", schedule=AfterHoliday("*/10 * * * *", timezone="UTC"), **DATES):
    EmptyOperator(task_id="report")
