# PostgreSQL, from Debian. The tests start PgBouncer themselves.

postgres_programs() { compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -1 | xargs -r dirname; }

install_postgres() {
    from_debian "$(postgres_programs || true)/initdb" postgresql
    from_debian pgbouncer pgbouncer
    from_debian openssl openssl
}

# The password as PostgreSQL stores it, but hashed once and not 4,096 times. Unoptimised code takes
# a tenth of a second over those at every login, and the tests log in thousands of times.
scram_verifier() {
    python3 -c 'import base64, hashlib, hmac
salt = b"landfall-tests"
key = hashlib.pbkdf2_hmac("sha256", input().encode(), salt, 1)
client, server = (hmac.digest(key, side, "sha256") for side in (b"Client Key", b"Server Key"))
parts = (base64.b64encode(part).decode() for part in (salt, hashlib.sha256(client).digest(), server))
print("SCRAM-SHA-256$1:{}${}:{}".format(*parts))' <<<"$password"
}

start_postgres() {
    take_ports port
    scram_verifier >password || return
    launch_unprivileged env PATH="$(postgres_programs):$PATH" sh -c "
        initdb -D data -U landfall -A scram-sha-256 --pwfile=password -E UTF8 --no-locale --no-sync &&
            exec postgres -D data -h 127.0.0.1 -p $port -k '' -c max_connections=300"
    export LANDFALL_TEST_POSTGRES_PROGRAMS=$(postgres_programs)
    export LANDFALL_TEST_POSTGRES_URL="postgres://landfall:$password@127.0.0.1:$port/postgres"
}

ready_postgres() { "$(postgres_programs)/pg_isready" -d "$LANDFALL_TEST_POSTGRES_URL"; }

# Its children have process groups of their own, and only it can end them.
stop_postgres() { kill -QUIT "$1" && wait "$1"; }
