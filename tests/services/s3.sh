# SeaweedFS, from conda-forge, as an S3 server that takes only signed requests.

install_s3() { from_conda seaweedfs weed seaweedfs; }

start_s3() {
    local part ports=()
    for part in master volume filer s3; do
        take_ports port grpc_port
        ports+=("-$part.port=$port" "-$part.port.grpc=$grpc_port")
    done
    cat >accounts.json <<JSON
{"identities": [{"name": "landfall", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "landfall", "secretKey": "$password"}]}]}
JSON
    launch "$cache/seaweedfs/bin/weed" server -dir="$folder" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
        -s3 -s3.ip.bind=127.0.0.1 -s3.config=accounts.json -s3.port.iceberg=0 "${ports[@]}" \
        -filer.localSocket="$folder/filer.socket" -s3.localSocket="$folder/s3.socket" \
        -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=32 -volume.minFreeSpace=0
    export LANDFALL_TEST_S3_ENDPOINT="http://127.0.0.1:$port" LANDFALL_TEST_S3_SECRET=$password
}

# It also makes the bucket `landfall`.
ready_s3() {
    local signed=(answers --aws-sigv4 aws:amz:us-east-1:s3 --user "landfall:$password"
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --request PUT)
    "${signed[@]}" "$LANDFALL_TEST_S3_ENDPOINT/landfall"
    "${signed[@]}" --data-binary ready "$LANDFALL_TEST_S3_ENDPOINT/landfall/ready"
}
