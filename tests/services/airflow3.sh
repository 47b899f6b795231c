# Airflow 3, from PyPI, with the plugin in integrations/airflow.

source tests/services/airflow/setup.sh

install_airflow3() { install_airflow airflow3 'apache-airflow~=3.3.2'; }

start_airflow3() {
    take_ports port landfall_port
    echo "{\"landfall\": \"$password\", \"admin\": \"$password\"}" >passwords.json
    launch_airflow airflow3 "$landfall_port" \
        AIRFLOW__API__HOST=127.0.0.1 AIRFLOW__API__PORT="$port" AIRFLOW__API__WORKERS=1 \
        AIRFLOW__API__BASE_URL="http://127.0.0.1:$port" AIRFLOW__API_AUTH__JWT_SECRET="$password$password$password" \
        AIRFLOW__API_AUTH__JWT_EXPIRATION_TIME=10 AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=landfall:viewer,admin:admin \
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE="$folder/passwords.json" \
        sh -ec 'airflow db migrate; airflow dags reserialize
            airflow api-server & exec airflow scheduler --skip-serve-logs'
    export LANDFALL_TEST_AIRFLOW3_URL="http://127.0.0.1:$port" LANDFALL_TEST_AIRFLOW3_HOME=$folder
    export LANDFALL_TEST_AIRFLOW3_PLUGIN_PORT=$landfall_port
}

ready_airflow3() { has_scheduler "$LANDFALL_TEST_AIRFLOW3_URL/api/v2/monitor/health"; }
