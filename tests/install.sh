#!/usr/bin/env bash
# Installs the last commit both ways, outside the checkout, and has each program run the demo and a
# forecast. It takes an optimised build, so CI leaves it out: run it before a release.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

archive=$(deploy/archive.sh "$scratch")
(cd "$scratch" && sha256sum --check --quiet "$archive.sha256" && tar -xzf "$archive")
unpacked=${archive%.tar.gz}
repository=$(git rev-parse --path-format=absolute --git-common-dir) commit=$(git rev-parse HEAD)
built=$(realpath "${CARGO_TARGET_DIR:-target}")
# Cargo takes the crates that were built here for those of the clone, and the other way round.
manifest=$PWD/Cargo.toml
forget() { cargo clean --quiet --release --workspace --manifest-path "$manifest"; }
forget
trap 'forget; rm -rf "$scratch"' EXIT
cd "$scratch"
cargo install --locked --git "file://$repository" --rev "$commit" --root installed --target-dir "$built" landfall

for program in "$unpacked/landfall" installed/bin/landfall; do
    shop=$unpacked/examples/shop
    "$program" forecast "$shop" --history "$shop/synthetic-history.csv" --at 2026-03-21 --format csv >rows
    (($(wc -l <rows) > 10))
    coproc { exec timeout 120 "$program" demo "$(mktemp -d -p .)" --listen 127.0.0.1:0 2>demo.log; }
    demo=$COPROC_PID
    exec {said}<&"${COPROC[0]}"
    grep -m1 'AT RISK' <&"$said"
    kill -INT "$demo"
    wait "$demo"
    echo "$program runs the demo and a forecast"
done
