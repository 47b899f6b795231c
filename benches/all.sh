#!/usr/bin/env bash
# Runs every benchmark, and fails if any misses a target. Leave the machine to it.
# BASELINE is the path of a `landfall` built from the release 99e15cf.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
status=0

run() {
    echo "== $*"
    "$@" || status=1
}

for name in simulation dispatch live frequent scale lineage pages storm soak; do
    run cargo bench --quiet --workspace --bench "$name"
done
run tests/services.sh --only postgres cargo bench --quiet --workspace --bench cluster
run tests/services.sh --only mysql,postgres,clickhouse cargo bench --quiet --workspace --bench sync
run tests/services.sh --only postgres,dbt benches/dbt.sh
run tests/services.sh --only postgres benches/airflow.sh
exit "$status"
