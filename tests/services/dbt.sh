# dbt-core with its PostgreSQL adapter, from PyPI. It is no server, and its tests need `postgres`.

install_dbt() {
    [[ -x $cache/dbt/bin/dbt ]] || {
        python3 -m venv "$cache/dbt"
        "$cache/dbt/bin/pip" install --quiet --disable-pip-version-check 'dbt-core~=1.9.0' 'dbt-postgres~=1.9.0'
    }
}

start_dbt() {
    ln -s "${LANDFALL_TEST_DBT:-$cache/dbt/bin/dbt}" dbt
    export PATH=$folder:$PATH
}

ready_dbt() { :; }
