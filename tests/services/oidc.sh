# An OpenID Connect provider, from npm's oidc-provider. Each test makes an issuer of its own on it.

oidc_script=$PWD/tests/services/oidc/provider.js

install_oidc() {
    from_debian openssl openssl
    from_debian npm nodejs npm
    [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit
}

start_oidc() {
    take_ports port control_port
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=oidc \
        -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem || return
    launch node "$oidc_script" "$port" "$control_port"
    export LANDFALL_TEST_OIDC_CONTROL=http://127.0.0.1:$control_port
    export LANDFALL_TEST_OIDC_CA_FILE=$folder/certificate.pem
}

ready_oidc() { answers "$LANDFALL_TEST_OIDC_CONTROL"; }
