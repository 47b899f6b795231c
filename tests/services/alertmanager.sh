# Alertmanager, from Debian.

install_alertmanager() { from_debian prometheus-alertmanager prometheus-alertmanager; }

start_alertmanager() {
    take_ports port
    echo '{route: {receiver: nobody}, receivers: [{name: nobody}]}' >settings.yml
    launch prometheus-alertmanager --web.listen-address="127.0.0.1:$port" --cluster.listen-address= \
        --config.file=settings.yml --storage.path=data
    export LANDFALL_TEST_ALERTMANAGER_URL="http://127.0.0.1:$port"
}

ready_alertmanager() { answers "$LANDFALL_TEST_ALERTMANAGER_URL/-/ready"; }
