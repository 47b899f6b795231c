#!/usr/bin/env bash
# Runs the tests that need real servers, or another command, against scratch servers on 127.0.0.1.
#
#     tests/services.sh [--only postgres,mailpit] [COMMAND...]
#     tests/services.sh [--only postgres,mailpit] --install    # only installs, and prints where
#     tests/services.sh --except trino,kubernetes              # also skips the tests with these names
#
# Each file in tests/services/ is one server. It defines `install_NAME`; `start_NAME`, which exports
# the variables that tests read; and `ready_NAME`, which is tried until it succeeds.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

names=$(basename -s .sh tests/services/*.sh)
installs_only=false
skips=(--skip generated_nights)
while (($#)); do
    case $1 in
    --only) names=${2//,/ } && shift 2 ;;
    --except)
        for name in ${2//,/ }; do
            names=$(grep -vxF "$name" <<<"$names")
            skips+=(--skip "$name")
        done
        shift 2
        ;;
    --install) installs_only=true && shift ;;
    *) break ;;
    esac
done

# Programs that do not come from Debian. Root's home is closed to the users that servers run as.
if ((EUID == 0)); then cache=/var/cache; else cache=${XDG_CACHE_HOME:-$HOME/.cache}; fi
cache=$cache/landfall-tests

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# from_debian PROGRAM PACKAGE...
from_debian() {
    if command -v "$1" >/dev/null; then return; fi
    [[ -v has_updated ]] || as_root apt-get update -qq
    has_updated=true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${@:2}"
}

# from_conda FOLDER PROGRAM PACKAGE...
from_conda() {
    [[ -x $cache/$1/bin/$2 ]] ||
        micromamba create -y -q -p "$cache/$1" --override-channels -c conda-forge "${@:3}"
}

# Sets each named variable to a free port, below the range that the kernel hands to clients.
take_ports() {
    local variable
    for variable; do
        while ((++last_port)) && grep -qs ":$(printf %04X "$last_port") " /proc/net/tcp{,6}; do :; done
        printf -v "$variable" %d "$last_port"
    done
}

# Runs a server in the background, in the current folder. It is ended when this script ends.
launch() {
    setsid "$@" </dev/null &
    processes[$name]=$!
}

# The same for a server that refuses to run as root.
launch_unprivileged() {
    if ((EUID != 0)); then launch "$@" && return; fi
    chown -R nobody "$folder"
    launch setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"
}

answers() { curl -fs --noproxy '*' --max-time 5 "$@"; }

fail() {
    echo "error: $name did not start" >&2
    tail -n 30 "$scratch/$name.log" >&2
    exit 1
}

stop() {
    trap '' INT TERM HUP
    for name in "${!processes[@]}"; do
        if declare -F "stop_$name" >/dev/null; then "stop_$name" "${processes[$name]}" || true; fi
        kill -KILL -- "-${processes[$name]}" || true
        # Airflow 2 parses its DAGs in another group of the same session.
        pkill -KILL --session "${processes[$name]}" || true
        wait "${processes[$name]}" || true
    done 2>/dev/null
    rm -rf "$scratch"
}

mkdir -p "$cache"
exec {lock}>"$cache/lock"
flock "$lock"
from_debian curl curl >&2
from_debian pkill procps >&2
for name in $names; do
    source "tests/services/$name.sh"
    "install_$name" >&2
done
exec {lock}>&-
if $installs_only; then echo "$cache" && exit; fi

scratch=$(mktemp -d)
chmod 711 "$scratch"
declare -A processes
trap stop EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP
password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
last_port=$((20000 + RANDOM % 11000))

for name in $names; do
    folder=$scratch/$name
    mkdir -m 700 "$folder"
    pushd "$folder" >/dev/null
    "start_$name" >"$folder.log" 2>&1 || fail
    popd >/dev/null
done
for name in $names; do
    deadline=$((SECONDS + 400))
    until "ready_$name" >/dev/null 2>&1; do
        if ! kill -0 "${processes[$name]}" 2>/dev/null || ((SECONDS > deadline)); then fail; fi
        sleep 0.2
    done
done

if (($# == 0)); then set -- cargo test --workspace --locked -- --ignored "${skips[@]}"; fi
"$@"
