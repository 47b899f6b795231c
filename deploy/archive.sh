#!/usr/bin/env bash
# Builds a release archive for this machine's kind, with its checksum, and prints its path.
#
#     deploy/archive.sh [FOLDER]      # target/dist by default
set -euo pipefail
out=$(realpath -m "${1:-$(dirname "$0")/../target/dist}")
cd "$(dirname "$0")/.."

cargo build --release --locked --workspace --bin landfall >&2
program=${CARGO_TARGET_DIR:-target}/release/landfall
name=$("$program" --version | tr ' ' -)-$(rustc --print host-tuple)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$out" "$stage/$name/completions"
install -s "$program" "$stage/$name"
git archive HEAD README.md LICENSE docs examples integrations deploy/*.service | tar -x -C "$stage/$name"
"$program" completions bash >"$stage/$name/completions/landfall.bash"
"$program" completions zsh >"$stage/$name/completions/_landfall"
"$program" completions fish >"$stage/$name/completions/landfall.fish"

tar -czf "$out/$name.tar.gz" -C "$stage" --sort=name --owner=0 --group=0 \
    --mtime="$(git log -1 --format=%cI)" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
