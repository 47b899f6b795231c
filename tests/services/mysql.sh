# MySQL, from conda-forge, with a binary log.

install_mysql() { from_conda mysql mysqld mysql-server mysql-client; }

start_mysql() {
    take_ports mysql_port
    cat >accounts.sql <<SQL
CREATE DATABASE landfall;
CREATE USER landfall@'127.0.0.1' IDENTIFIED BY '$password';
GRANT ALL ON *.* TO landfall@'127.0.0.1' WITH GRANT OPTION;
SQL
    local server=("$cache/mysql/bin/mysqld" --no-defaults --user="$(id -un)" --datadir="$folder/data"
        --tmpdir="$folder" --innodb-flush-log-at-trx-commit=0 --sync-binlog=0 --skip-name-resolve)
    "${server[@]}" --initialize-insecure || return
    launch "${server[@]}" --bind-address=127.0.0.1 --port="$mysql_port" --mysqlx=OFF \
        --socket="$folder/socket" --init-file="$folder/accounts.sql" --server-id=1 --log-bin=binlog \
        --binlog-row-metadata=FULL --gtid-mode=ON --enforce-gtid-consistency=ON
    export LANDFALL_TEST_MYSQL_URL="mysql://landfall:$password@127.0.0.1:$mysql_port/landfall"
    export LANDFALL_TEST_MYSQL_CLIENT=$cache/mysql/bin/mysql
}

ready_mysql() {
    MYSQL_PWD=$password "$LANDFALL_TEST_MYSQL_CLIENT" --no-defaults -h 127.0.0.1 -P "$mysql_port" \
        -u landfall -e 'SELECT 1'
}
