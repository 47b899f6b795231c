# ClickHouse, from Debian. It is from 2018, so `chdb` covers the current engine.

install_clickhouse() { from_debian clickhouse-client clickhouse-server clickhouse-client; }

start_clickhouse() {
    take_ports clickhouse_port clickhouse_native_port
    # The zone is neither UTC nor that of the tests, so that a time read in the wrong one shows.
    cat >config.xml <<XML
<yandex>
    <logger><level>warning</level><console>1</console></logger>
    <listen_host>127.0.0.1</listen_host>
    <http_port>$clickhouse_port</http_port>
    <tcp_port>$clickhouse_native_port</tcp_port>
    <path>$folder/data/</path>
    <users_config>users.xml</users_config>
    <mark_cache_size>268435456</mark_cache_size>
    <timezone>Asia/Tokyo</timezone>
</yandex>
XML
    local login="<password>$password</password><networks><ip>127.0.0.1</ip></networks><quota>default</quota>"
    cat >users.xml <<XML
<yandex>
    <profiles><default/><reader><readonly>1</readonly></reader></profiles>
    <quotas><default/></quotas>
    <users>
        <landfall>$login<profile>default</profile></landfall>
        <reader>$login<profile>reader</profile></reader>
    </users>
</yandex>
XML
    launch clickhouse-server --config-file="$folder/config.xml"
    export LANDFALL_TEST_CLICKHOUSE_URL="clickhouse://landfall:$password@127.0.0.1:$clickhouse_port/default"
    export LANDFALL_TEST_CLICKHOUSE_NATIVE_PORT=$clickhouse_native_port
}

ready_clickhouse() { answers --user "landfall:$password" "http://127.0.0.1:$clickhouse_port/?query=SELECT+1"; }
