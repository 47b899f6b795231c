"""Registers the strategy with Airflow."""

import sys

from airflow.plugins_manager import AirflowPlugin

from landfall_airflow.weights import LandfallWeight, table


class LandfallPlugin(AirflowPlugin):
    name = "landfall"
    priority_weight_strategies = [LandfallWeight]


# These create runs, and should have the weights before their first. Any other process asks Landfall
# only once it has needed one.
if {"scheduler", "api-server", "webserver"}.intersection(sys.argv[1:2]):
    table().start()
