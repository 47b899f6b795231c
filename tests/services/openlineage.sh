# OpenLineage's Python client, from PyPI. It is no server.

# No package ships the specification's JSON schemas.
schemas=$PWD/../shared/openlineage

install_openlineage() {
    [[ -e $cache/openlineage/installed ]] || {
        python3 -m venv "$cache/openlineage"
        "$cache/openlineage/bin/pip" install --quiet --disable-pip-version-check 'openlineage-python~=1.39'
        touch "$cache/openlineage/installed"
    }
}

start_openlineage() {
    export LANDFALL_TEST_OPENLINEAGE_PYTHON=$cache/openlineage/bin/python
    [[ ! -d $schemas ]] || export LANDFALL_TEST_OPENLINEAGE_SCHEMAS=$schemas
}

ready_openlineage() { :; }
