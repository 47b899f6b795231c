#!/bin/sh
# Given this night's tick and the first night's, in seconds, fails once on every other night.
set -eu
echo "asking the payment provider for the file of $LANDFALL_DS"
if [ $((($1 - $2) / 120 % 2)) -eq 0 ] && [ "$LANDFALL_ATTEMPT" -eq 1 ]; then
    sleep 8
    echo "the provider's file is not there yet" >&2
    exit 1
fi
