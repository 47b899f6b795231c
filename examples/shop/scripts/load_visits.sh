#!/bin/sh
# A real project would call its loader here.
echo "loading visits from $LANDFALL_PERIOD_START to $LANDFALL_PERIOD_END"
