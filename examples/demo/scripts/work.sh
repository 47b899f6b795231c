#!/bin/sh
# Stands in for a job that takes this many seconds.
set -eu
step=0
while [ "$step" -lt "$1" ]; do
    sleep 1
    step=$((step + 1))
    echo "$LANDFALL_TASK: part $step of $1 is done"
done
