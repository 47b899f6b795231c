# Spark, from PyPI: spark-submit, beeline, and a Thrift server that stands in for HiveServer2.

install_spark() {
    from_debian java default-jre-headless
    [[ -x $cache/spark/pyspark/bin/beeline ]] ||
        python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
            --no-deps --no-compile --target "$cache/spark" 'pyspark~=4.3'
}

start_spark() {
    take_ports spark_port
    export SPARK_HOME=$cache/spark/pyspark SPARK_LOCAL_IP=127.0.0.1
    # Each attempt starts Java twice. The quick compiler alone halves the cost of that, and an archive
    # of beeline's classes takes off a further third.
    export SPARK_CONF_DIR=$folder
    quick_java='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xlog:disable'
    cat >spark-env.sh <<SETTINGS
SPARK_LAUNCHER_OPTS='$quick_java'
SPARK_SUBMIT_OPTS='$quick_java'
SPARK_BEELINE_OPTS='$quick_java -XX:SharedArchiveFile=$folder/beeline.jsa'
SETTINGS
    launch "$SPARK_HOME/bin/spark-submit" --master 'local[1]' \
        --conf spark.ui.enabled=false --conf spark.driver.host=127.0.0.1 --conf spark.local.dir="$folder" \
        --conf spark.sql.shuffle.partitions=1 --conf spark.sql.session.timeZone=UTC \
        --class org.apache.spark.sql.hive.thriftserver.HiveThriftServer2 spark-internal \
        --hiveconf hive.server2.thrift.bind.host=127.0.0.1 --hiveconf hive.server2.thrift.port="$spark_port" \
        --hiveconf hive.exec.scratchdir="$folder/scratch"
    export LANDFALL_TEST_HIVE_URL="hive2://landfall@127.0.0.1:$spark_port/default"
}

# It also writes the archive. Beeline works without one, so a failure to do so is ignored.
ready_spark() {
    grep -qs ":$(printf %04X "$spark_port") 0*:0000 0A" /proc/net/tcp{,6} || return
    SPARK_ENV_LOADED=1 SPARK_BEELINE_OPTS="$quick_java -XX:ArchiveClassesAtExit=$SPARK_CONF_DIR/beeline.jsa" \
        timeout 120 "$SPARK_HOME/bin/beeline" -u "jdbc:hive2://127.0.0.1:$spark_port/default" -n landfall \
        -e 'SELECT 1' </dev/null || rm -f "$SPARK_CONF_DIR/beeline.jsa"
}
