# Trino, from conda-forge, with the catalogs `memory`, and `iceberg` on local files.

install_trino() { from_conda trino trino-server trino-server; }

start_trino() {
    take_ports trino_port
    local home=$cache/trino/opt/trino-server
    mkdir -p etc/catalog plugin lake
    # Each further plugin adds to the time that it takes to start.
    ln -s "$home"/plugin/{memory,iceberg} plugin
    printf '%s\n' node.environment=test node.internal-address=127.0.0.1 node.bind-ip=127.0.0.1 \
        http-server.http.port="$trino_port" http-server.log.enabled=false \
        discovery.uri="http://127.0.0.1:$trino_port" task.concurrency=1 query.max-history=20 \
        query.min-expire-age=1m plugin.dir="$folder/plugin" >etc/config.properties
    echo connector.name=memory >etc/catalog/memory.properties
    printf '%s\n' connector.name=iceberg iceberg.catalog.type=TESTING_FILE_METASTORE \
        hive.metastore.catalog.dir="file://$folder/lake" >etc/catalog/iceberg.properties
    launch "$cache/trino/lib/jvm/bin/java" -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
        -XX:ReservedCodeCacheSize=256m -Djava.io.tmpdir="$folder" -Dconfig=etc/config.properties \
        -cp "$home/lib/*" io.trino.server.TrinoServer
    export LANDFALL_TEST_TRINO_URL="trino://landfall@127.0.0.1:$trino_port/memory/default"
    export LANDFALL_TEST_ICEBERG_URL="trino://landfall@127.0.0.1:$trino_port/iceberg/default"
}

ready_trino() { answers "http://127.0.0.1:$trino_port/v1/info" | grep -q '"starting":false'; }
