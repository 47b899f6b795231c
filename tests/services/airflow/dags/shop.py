"""The DAGs that tests/cli/api/sources/airflow.rs observes. They start paused."""

from datetime import timedelta

import pendulum
from landfall_airflow.sensor import LandfallSensor
from landfall_airflow.weights import LandfallWeight

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DAG, Asset
except ImportError:
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.sensors.external_task import ExternalTaskSensor

SHANGHAI = {"start_date": pendulum.datetime(2024, 1, 1, tz="Asia/Shanghai"), "catchup": False}
SNAPSHOT = Asset("file:///users/snapshot")


def shell(name, command="true", **keys):
    return BashOperator(task_id=name, bash_command=command, **keys)


with DAG("users", schedule="0 2 * * *", **SHANGHAI):
    snapshot = shell("snapshot", outlets=[SNAPSHOT], weight_rule=LandfallWeight(), owner="crm")
    snapshot >> EmptyOperator(task_id="done", owner="crm")

with DAG("orders", schedule="0 2 * * *", **SHANGHAI):
    wait = ExternalTaskSensor(
        task_id="wait",
        external_dag_id="users",
        external_task_id="snapshot",
        mode="reschedule",
        poke_interval=3,
        # A busy Airflow fails it if the result of one poke arrives after the next is due.
        retries=9,
        retry_delay=timedelta(seconds=1),
    )
    flaky = shell(
        "flaky",
        "test {{ ti.try_number }} -gt 1",
        retries=1,
        retry_delay=timedelta(seconds=1),
        pool="single",
    )
    load = BashOperator.partial(task_id="load").expand(bash_command=["true"] * 3)
    shards = [EmptyOperator(task_id=f"shard_{number}") for number in range(100)]
    flaky >> load >> shards >> (report := shell("report"))
    wait >> report

with DAG("mart", schedule=[SNAPSHOT], **SHANGHAI):
    EmptyOperator(task_id="build")

with DAG("slow", schedule=None, **SHANGHAI):
    crunch = shell("crunch", 'until [ -e "$AIRFLOW_HOME/open" ]; do sleep 0.2; done')
    crunch >> EmptyOperator(task_id="publish")

with DAG("race", schedule="* * * * *", default_args={"weight_rule": LandfallWeight()}, **SHANGHAI):
    shell("chores", pool="single", priority_weight=50)
    shell("promised", pool="single")

with DAG("after_native", schedule=None, **SHANGHAI):
    LandfallSensor(task_id="wait", workflow="native", task="load", poke_interval=1)
