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
    # Each attempt starts Java twice, and the quick compiler alone halves the cost of that.
    export SPARK_CONF_DIR=$folder/conf
    mkdir conf
    printf 'SPARK_%s_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"\n' LAUNCHER SUBMIT BEELINE >conf/spark-env.sh
    launch "$SPARK_HOME/bin/spark-submit" --master 'local[1]' \
        --conf spark.ui.enabled=false --conf spark.driver.host=127.0.0.1 --conf spark.local.dir="$folder" \
        --conf spark.sql.shuffle.partitions=1 --conf spark.sql.session.timeZone=UTC \
        --class org.apache.spark.sql.hive.thriftserver.HiveThriftServer2 spark-internal \
        --hiveconf hive.server2.thrift.bind.host=127.0.0.1 --hiveconf hive.server2.thrift.port="$spark_port" \
        --hiveconf hive.exec.scratchdir="$folder/scratch"
    export LANDFALL_TEST_HIVE_URL="hive2://landfall@127.0.0.1:$spark_port/default"
}

ready_spark() { grep -qs ":$(printf %04X "$spark_port") 0*:0000 0A" /proc/net/tcp{,6}; }
