# What both versions of Airflow share. Each keeps its records in SQLite, in its scratch folder.

repository=$PWD

# It resolves and installs Airflow's 150 packages several times faster than pip.
uv() { UV_NATIVE_TLS=true UV_CACHE_DIR=$cache/uv/cache "$cache/uv/bin/uv" --quiet "$@"; }

# install_airflow FOLDER REQUIREMENT
install_airflow() {
    [[ -x $cache/uv/bin/uv ]] ||
        python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
            --target "$cache/uv" uv
    [[ -e $cache/$1/installed ]] || {
        uv venv --clear --no-python-downloads --python python3 "$cache/$1"
        uv pip install --python "$cache/$1" "$2" hatchling
        touch "$cache/$1/installed"
    }
}

# launch_airflow FOLDER LANDFALL_PORT VARIABLE=VALUE... COMMAND...
launch_airflow() {
    uv pip install --python "$cache/$1" --no-cache --no-deps --no-build-isolation --target packages \
        "$repository/integrations/airflow" || return
    cp -r "$repository"/tests/services/airflow/{dags,plugins} .
    export LANDFALL_TEST_AIRFLOW_PASSWORD=$password
    launch env -u PYTHONDONTWRITEBYTECODE PATH="$cache/$1/bin:$PATH" PYTHONPATH="$folder/packages" \
        AIRFLOW_HOME="$folder" no_proxy=127.0.0.1 SCARF_ANALYTICS=false \
        AIRFLOW__USAGE_DATA_COLLECTION__ENABLED=false AIRFLOW__CORE__LOAD_EXAMPLES=false \
        AIRFLOW__CORE__HOSTNAME_CALLABLE=socket.gethostname AIRFLOW__CORE__PARALLELISM=3 \
        AIRFLOW__LANDFALL__URL="http://127.0.0.1:$2" AIRFLOW__LANDFALL__TOKEN_FILE="$folder/token" \
        AIRFLOW__LANDFALL__REFRESH_SECONDS=2 "${@:3}"
}

has_scheduler() { answers "$1" | tr -d ' \n' | grep -Eq '"scheduler":\{[^}]*"healthy"'; }
