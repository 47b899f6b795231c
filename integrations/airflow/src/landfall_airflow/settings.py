"""The [landfall] section of Airflow's configuration."""

from airflow.configuration import conf

from landfall_airflow.client import Client


def setting(key: str, default: str = "") -> str:
    return str(conf.get("landfall", key, fallback=default))


def client() -> Client:
    return Client(setting("url"), setting("token"), setting("token_file"))
