#!/bin/sh
set -eu
echo "$LANDFALL_DS: $1 orders brought in $2"
