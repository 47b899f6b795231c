# MariaDB, from Debian, with a binary log.

install_mariadb() { from_debian mariadbd mariadb-server; }

start_mariadb() {
    take_ports mariadb_port
    cat >accounts.sql <<SQL
CREATE DATABASE landfall;
CREATE USER landfall@'127.0.0.1' IDENTIFIED BY '$password';
GRANT ALL ON *.* TO landfall@'127.0.0.1' WITH GRANT OPTION;
SQL
    local settings=(--no-defaults --user="$(id -un)" --datadir="$folder/data" --tmpdir="$folder"
        --innodb-log-file-size=64M --innodb-flush-log-at-trx-commit=0 --skip-name-resolve)
    mariadb-install-db "${settings[@]}" --skip-test-db || return
    launch mariadbd "${settings[@]}" --bind-address=127.0.0.1 --port="$mariadb_port" \
        --socket="$folder/socket" --init-file="$folder/accounts.sql" --character-set-server=utf8mb4 \
        --server-id=1 --log-bin=binlog --binlog-format=ROW --binlog-row-metadata=FULL
    export LANDFALL_TEST_MARIADB_URL="mysql://landfall:$password@127.0.0.1:$mariadb_port/landfall"
}

ready_mariadb() {
    MYSQL_PWD=$password mariadb --no-defaults -h 127.0.0.1 -P "$mariadb_port" -u landfall -e 'SELECT 1'
}
