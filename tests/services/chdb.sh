# ClickHouse's current engine, from its makers on PyPI, behind a stand-in for its HTTP interface.

chdb_front=$PWD/tests/services/chdb/front.py

install_chdb() {
    [[ -d $cache/chdb/chdb ]] ||
        python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
            --no-deps --no-compile --target "$cache/chdb" 'chdb-core~=26.9'
}

start_chdb() {
    take_ports chdb_port
    launch env PYTHONPATH="$cache/chdb" TZ=Asia/Tokyo LOGIN="landfall:$password" \
        python3 "$chdb_front" "$chdb_port" "$folder/data"
    export LANDFALL_TEST_CHDB_URL="clickhouse://landfall:$password@127.0.0.1:$chdb_port/default"
}

ready_chdb() { answers --user "landfall:$password" --data 'SELECT 1' "http://127.0.0.1:$chdb_port/"; }
