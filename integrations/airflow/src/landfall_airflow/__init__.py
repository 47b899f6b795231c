"""Landfall for Airflow: a priority weight strategy in `weights`, and a sensor in `sensor`."""
