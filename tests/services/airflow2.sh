# Airflow 2, from PyPI, with the plugin in integrations/airflow.

source tests/services/airflow/setup.sh

install_airflow2() { install_airflow airflow2 'apache-airflow~=2.11'; }

start_airflow2() {
    take_ports port landfall_port
    # Its encryption fails with current versions of `cryptography`, and no task could defer.
    launch_airflow airflow2 "$landfall_port" AIRFLOW__CORE__FERNET_KEY= \
        AIRFLOW__WEBSERVER__WEB_SERVER_HOST=127.0.0.1 AIRFLOW__WEBSERVER__WEB_SERVER_PORT="$port" \
        AIRFLOW__WEBSERVER__WORKERS=1 AIRFLOW__WEBSERVER__WORKER_REFRESH_BATCH_SIZE=0 \
        AIRFLOW__WEBSERVER__WEB_SERVER_MASTER_TIMEOUT=400 AIRFLOW__WEBSERVER__WEB_SERVER_WORKER_TIMEOUT=400 \
        AIRFLOW__API__AUTH_BACKENDS=airflow.api.auth.backend.basic_auth \
        AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL=3600 \
        sh -ec 'airflow db migrate
            airflow users create -u admin -p "$LANDFALL_TEST_AIRFLOW_PASSWORD" -r Admin -f - -l - -e a@example.com
            airflow webserver & exec airflow scheduler --skip-serve-logs'
    export LANDFALL_TEST_AIRFLOW2_URL="http://127.0.0.1:$port" LANDFALL_TEST_AIRFLOW2_HOME=$folder
    export LANDFALL_TEST_AIRFLOW2_PLUGIN_PORT=$landfall_port
}

ready_airflow2() { has_scheduler "$LANDFALL_TEST_AIRFLOW2_URL/api/v1/health"; }
