#!/usr/bin/env bash
# Injects over 10,000 faults, and prints how many there were of each kind. The same tests run a
# short part under tests/services.sh. LANDFALL_TEST_SEED chooses other faults.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ! -v LANDFALL_TEST_POSTGRES_URL ]]; then exec tests/services.sh --only postgres tests/faults.sh; fi

part() {
    LANDFALL_TEST_FAULTS=all cargo test --workspace --locked "$@" -- --ignored --nocapture no_fault_loses
}

# The real processes mostly wait for leases to run out, so the virtual part runs meanwhile.
both() {
    local status=0
    part --test cli &
    part --lib --no-fail-fast || status=$?
    wait $! && return $status
}

both | awk '
    /^tally / { sums[$2 " " $3 " " $4] += $5; if ($3 == "fault") faults += $5; next }
    !/^(running |test result: ok. 0|$)/ { print; fflush() }
    END { for (key in sums) print key, sums[key] | "sort"; close("sort"); print faults, "faults" }'
echo "No task was lost, early or overlapping, and no alert was lost. It took $SECONDS s."
