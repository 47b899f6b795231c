# OpenSearch, from conda-forge. It stands in for Elasticsearch.

install_opensearch() {
    from_conda opensearch opensearch opensearch
    mkdir -p "$cache/opensearch/libexec/opensearch/plugins"
}

start_opensearch() {
    take_ports port transport_port
    mkdir config logs temporary
    cp "$cache"/opensearch/libexec/opensearch/config/{log4j2.properties,opensearch.yml} config
    # The quick compiler alone starts sooner, and leaves the processors to the tests.
    printf '%s\n' -Xms400m -Xmx400m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
        "-Djava.io.tmpdir=$folder/temporary" >config/jvm.options
    grep -E 'javaagent|add-opens|add-modules' "$cache/opensearch/libexec/opensearch/config/jvm.options" \
        >>config/jvm.options
    launch_unprivileged env OPENSEARCH_PATH_CONF="$folder/config" OPENSEARCH_TMPDIR="$folder/temporary" \
        OPENSEARCH_JAVA_HOME="$cache/opensearch/lib/jvm" "$cache/opensearch/libexec/opensearch/bin/opensearch" \
        -Enetwork.host=127.0.0.1 -Ehttp.port="$port" -Etransport.port="$transport_port" \
        -Epath.data="$folder/data" -Epath.logs="$folder/logs" -Ediscovery.type=single-node \
        -Ecluster.routing.allocation.disk.threshold_enabled=false
    export LANDFALL_TEST_ELASTICSEARCH_URL="http://127.0.0.1:$port"
}

ready_opensearch() { answers "$LANDFALL_TEST_ELASTICSEARCH_URL/_cluster/health?wait_for_status=yellow"; }
