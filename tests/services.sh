#!/usr/bin/env bash
# Runs the tests that need real servers, or the command given as arguments, against a scratch
# PostgreSQL, MariaDB, Mailpit and Alertmanager on 127.0.0.1. Installs those that are missing, from
# Debian; Mailpit comes from conda-forge, by micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
# PostgreSQL refuses to run as root.
as_postgres() { if ((EUID == 0)); then (cd / && runuser -u postgres -- "$@"); else "$@"; fi; }
postgres_programs() { compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -1 | xargs -r dirname; }

# Below the range that the kernel hands to clients, so that none takes the port meanwhile.
free_port() {
    local port
    while port=$((20000 + RANDOM % 12000)); do
        if ! grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; then
            echo "$port"
            return
        fi
    done
}

fail() {
    echo "error: $1 did not start" >&2
    tail -n 30 "$scratch/$1"*.log >&2
    exit 1
}

# Takes the server last started in the background, and waits until a command succeeds.
await() {
    local name=$1 server=$! deadline=$((SECONDS + 120))
    servers+=("$server")
    until "${@:2}" >/dev/null 2>&1; do
        if ! kill -0 "$server" 2>/dev/null || ((SECONDS > deadline)); then fail "$name"; fi
        sleep 0.1
    done
}

stop() {
    trap '' INT TERM HUP
    if [[ -f $scratch/postgres/data/postmaster.pid ]]; then
        as_postgres "$programs/pg_ctl" stop -s -D "$scratch/postgres/data" -m immediate || true
    fi
    for server in "${servers[@]}"; do
        kill -KILL "$server" 2>/dev/null || true
        wait "$server" 2>/dev/null || true
    done
    rm -rf "$scratch"
}

missing=()
[[ -n $(postgres_programs || true) ]] || missing+=(postgresql)
command -v mariadbd >/dev/null || missing+=(mariadb-server)
for program in prometheus-alertmanager openssl curl; do
    command -v "$program" >/dev/null || missing+=("$program")
done
if ((${#missing[@]})); then
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
fi

mailpit_home=${XDG_CACHE_HOME:-$HOME/.cache}/landfall-tests/mailpit
PATH=$PATH:$mailpit_home/bin
command -v mailpit >/dev/null ||
    micromamba create -y -q -p "$mailpit_home" --override-channels -c conda-forge mailpit >&2

programs=$(postgres_programs)
scratch=$(mktemp -d)
servers=()
trap stop EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP
chmod 755 "$scratch"
mkdir -m 700 "$scratch/postgres"
if ((EUID == 0)); then chown postgres "$scratch/postgres"; fi
password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')

port=$(free_port)
as_postgres tee "$scratch/postgres/password" <<<"$password" >/dev/null
as_postgres mkdir "$scratch/postgres/data"
{
    as_postgres "$programs/initdb" -D "$scratch/postgres/data" -U landfall -A scram-sha-256 \
        --pwfile="$scratch/postgres/password" -E UTF8 --no-locale --no-sync &&
        as_postgres "$programs/pg_ctl" start -w -D "$scratch/postgres/data" \
            -o "-h 127.0.0.1 -p $port -k '' -c max_connections=300"
} >"$scratch/postgres.log" 2>&1 </dev/null || fail postgres
export LANDFALL_TEST_POSTGRES_URL="postgres://landfall:$password@127.0.0.1:$port/postgres"

port=$(free_port)
mkdir -m 700 "$scratch/mariadb" "$scratch/mariadb/temporary"
cat >"$scratch/mariadb/accounts.sql" <<SQL
CREATE DATABASE landfall;
CREATE USER landfall@'127.0.0.1' IDENTIFIED BY '$password';
GRANT ALL ON *.* TO landfall@'127.0.0.1' WITH GRANT OPTION;
SQL
settings=(--no-defaults --user="$(id -un)" --datadir="$scratch/mariadb/data"
    --tmpdir="$scratch/mariadb/temporary" --innodb-log-file-size=16M --skip-name-resolve)
mariadb-install-db "${settings[@]}" --skip-test-db >"$scratch/mariadb.log" 2>&1 || fail mariadb
mariadbd "${settings[@]}" --bind-address=127.0.0.1 --port="$port" \
    --socket="$scratch/mariadb/socket" --init-file="$scratch/mariadb/accounts.sql" \
    --character-set-server=utf8mb4 --server-id=1 --log-bin=binlog --binlog-format=ROW \
    --binlog-row-metadata=FULL >>"$scratch/mariadb.log" 2>&1 &
MYSQL_PWD=$password await mariadb \
    mariadb --no-defaults -h 127.0.0.1 -P "$port" -u landfall -e 'SELECT 1'
export LANDFALL_TEST_MYSQL_URL="mysql://landfall:$password@127.0.0.1:$port/landfall"

# It takes mail only after STARTTLS and a login.
port=$(free_port)
until web_port=$(free_port) && ((web_port != port)); do :; done
mail=$scratch/mailpit
mkdir -m 700 "$mail"
echo "landfall:$password" >"$mail/accounts"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=mailpit \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
    -keyout "$mail/key.pem" -out "$mail/certificate.pem" 2>"$mail.log" || fail mailpit
mailpit --smtp "127.0.0.1:$port" --listen "127.0.0.1:$web_port" --database "$mail/mail.db" \
    --disable-version-check --smtp-disable-rdns --smtp-require-starttls \
    --smtp-tls-cert "$mail/certificate.pem" --smtp-tls-key "$mail/key.pem" \
    --smtp-auth-file "$mail/accounts" >>"$mail.log" 2>&1 &
await mailpit curl -fs --noproxy '*' "http://127.0.0.1:$web_port/readyz"
export LANDFALL_TEST_MAILPIT_URL="http://127.0.0.1:$web_port" LANDFALL_TEST_SMTP_PORT=$port
export LANDFALL_TEST_SMTP_CA_FILE=$mail/certificate.pem LANDFALL_TEST_SMTP_PASSWORD=$password

port=$(free_port)
echo '{route: {receiver: nobody}, receivers: [{name: nobody}]}' >"$scratch/alertmanager.yml"
prometheus-alertmanager --web.listen-address="127.0.0.1:$port" --cluster.listen-address= \
    --config.file="$scratch/alertmanager.yml" --storage.path="$scratch/alertmanager" \
    >"$scratch/alertmanager.log" 2>&1 &
await alertmanager curl -fs --noproxy '*' "http://127.0.0.1:$port/-/ready"
export LANDFALL_TEST_ALERTMANAGER_URL="http://127.0.0.1:$port"

if (($# == 0)); then set -- cargo test --workspace --locked -- --ignored; fi
"$@"
