#!/usr/bin/env bash
# Runs the same chain and fan-out of `true` tasks under Landfall and under Airflow 3, with its
# LocalExecutor on PostgreSQL, as installed and tuned. Each has 16 slots.
#
#     tests/services.sh --only postgres benches/airflow.sh
set -euo pipefail
cd "$(dirname "$0")/.."
chain=40 fan=200

cargo build --quiet --release --locked --workspace --bin landfall
built=$(realpath "${CARGO_TARGET_DIR:-target}")
if [[ ! -x $built/airflow/bin/airflow ]]; then
    python3 -m venv "$built/airflow"
    "$built/airflow/bin/pip" install --quiet --disable-pip-version-check uv
    UV_NATIVE_TLS=true "$built/airflow/bin/uv" --quiet pip install --python "$built/airflow" 'apache-airflow[postgres]~=3.3.2'
fi
scratch=$(mktemp -d -p "$built")
group=
stop() { [[ -z $group ]] || { kill -KILL -- "-$group" && wait "$group"; } 2>/dev/null || true; }
trap 'stop; rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir dags workflows
touch landfall.yaml

{ echo "tasks:" && echo "  t1: {shell: 'true'}" &&
    for task in $(seq 2 $chain); do echo "  t$task: {shell: 'true', needs: [t$((task - 1))]}"; done; } >workflows/chain.yaml
{ echo "tasks:" && for task in $(seq $fan); do echo "  t$task: {shell: 'true'}"; done; } >workflows/fan.yaml
cat >dags/bench.py <<END
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

with DAG("chain", is_paused_upon_creation=False):
    chain(*[BashOperator(task_id=f"t{number}", bash_command="true") for number in range($chain)])
with DAG("fan", is_paused_upon_creation=False):
    [BashOperator(task_id=f"t{number}", bash_command="true") for number in range($fan)]
END

# Landfall's time takes in its start, publishing and exit. Airflow's is the run's own.
declare -A ours
for shape in chain fan; do
    began=$EPOCHREALTIME
    "$built/release/landfall" run "$shape" --slots 16 2>/dev/null
    ours[$shape]=$(awk "BEGIN { print $EPOCHREALTIME - $began }")
    printf 'Landfall, %s: %.2f s\n' "$shape" "${ours[$shape]}"
done

psql -q "$LANDFALL_TEST_POSTGRES_URL" -c 'CREATE DATABASE airflow'
database=${LANDFALL_TEST_POSTGRES_URL%/*}/airflow
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export PATH=$built/airflow/bin:$PATH AIRFLOW_HOME=$scratch no_proxy=127.0.0.1 SCARF_ANALYTICS=false \
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=postgresql://${database#*://} AIRFLOW__CORE__LOAD_EXAMPLES=false \
    AIRFLOW__CORE__PARALLELISM=16 AIRFLOW__CORE__HOSTNAME_CALLABLE=socket.gethostname \
    AIRFLOW__API__HOST=127.0.0.1 AIRFLOW__API__PORT=$port AIRFLOW__API__BASE_URL=http://127.0.0.1:$port
{ airflow db migrate && airflow dags reserialize; } >airflow.log 2>&1

# Tries a command until it succeeds, for ten minutes at most.
await() {
    local deadline=$((SECONDS + 600))
    until "$@"; do
        ((SECONDS < deadline)) || { tail -n 30 airflow.log >&2 && exit 1; }
        sleep 1
    done
}

has_run() {
    theirs=$(psql -At "$database" -c "SELECT extract(epoch FROM end_date - start_date) FROM dag_run
                                      WHERE dag_id = '$shape' AND run_id = '$kind' AND state = 'success'")
    [[ $theirs ]]
}

for kind in default tuned; do
    if [[ $kind == tuned ]]; then export AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME=0.05; fi
    setsid sh -c 'airflow api-server & exec airflow scheduler --skip-serve-logs' >>airflow.log 2>&1 &
    group=$!
    await curl -fso /dev/null "http://127.0.0.1:$port/api/v2/monitor/health"
    for shape in chain fan; do
        airflow dags trigger "$shape" --run-id "$kind" >>airflow.log 2>&1
        await has_run
        awk "BEGIN { printf \"Airflow $kind, $shape: %.1f s, %.0f times Landfall\\n\", $theirs, $theirs / ${ours[$shape]} }"
    done
    stop
done
