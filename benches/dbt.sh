#!/usr/bin/env bash
# Times a run of 200 trivial dbt models against `dbt build` alone, and fails above 1.3 times.
#
#     tests/services.sh --only postgres,dbt benches/dbt.sh [PROGRAM]
#
# The project is published once beforehand. Each side then has one cold run, and the median of five more.
set -euo pipefail
cd "$(dirname "$0")/.."
if (($# == 0)); then cargo build --quiet --release --locked; fi
landfall=$(realpath "${1:-${CARGO_TARGET_DIR:-target}/release/landfall}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch"/{workflows,bench/models}
cd "$scratch"

login=${LANDFALL_TEST_POSTGRES_URL%@*} place=${LANDFALL_TEST_POSTGRES_URL##*:}
: >landfall.yaml
echo 'tasks: {models: {dbt: {project: bench}}}' >workflows/bench.yaml
printf 'name: bench\nprofile: bench\nflags: {send_anonymous_usage_stats: false}\n' >bench/dbt_project.yml
cat >bench/profiles.yml <<EOF
bench:
  target: bench
  outputs:
    bench: {type: postgres, host: 127.0.0.1, port: ${place%/*}, user: landfall, password: "${login##*:}",
            dbname: postgres, schema: bench, threads: 4}
EOF
# Twenty chains of ten.
for number in {1..200}; do
    if ((number <= 20)); then echo 'select 1 as n'; else echo "select * from {{ ref('m$((number - 20))') }}"; fi |
        sed "1i {{ config(materialized='table') }}" >"bench/models/m$number.sql"
done

milliseconds() {
    local began=${EPOCHREALTIME/./}
    "$@" >run.log 2>&1 || { cat run.log >&2 && return 1; }
    echo $(((${EPOCHREALTIME/./} - began) / 1000))
}
report() { awk -v a="$2" -v b="$3" "BEGIN { printf \"$1: %.1f s, dbt alone %.1f s, %.2f times\\n\", a / 1000, b / 1000, a / b }"; }
median() { printf '%s\n' "$@" | sort -n | sed -n 3p; }

echo "Parsing, once for each change: $(milliseconds "$landfall" validate) ms"
ours=() alone=()
for _ in {0..5}; do
    alone+=("$(milliseconds env -C bench dbt build)")
    ours+=("$(milliseconds "$landfall" run bench)")
done
report "Cold" "${ours[0]}" "${alone[0]}"
set -- "$(median "${ours[@]:1}")" "$(median "${alone[@]:1}")"
report "Warm (at most 1.3)" "$@"
((10 * $1 <= 13 * $2))
