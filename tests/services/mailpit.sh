# Mailpit, from conda-forge. It takes mail only after STARTTLS and a login.

install_mailpit() {
    from_debian openssl openssl
    from_conda mailpit mailpit mailpit
}

start_mailpit() {
    take_ports port web_port
    echo "landfall:$password" >accounts
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=mailpit \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
        -keyout key.pem -out certificate.pem || return
    launch "$cache/mailpit/bin/mailpit" --smtp "127.0.0.1:$port" --listen "127.0.0.1:$web_port" \
        --database mail.db --disable-version-check --smtp-disable-rdns --smtp-require-starttls \
        --smtp-tls-cert certificate.pem --smtp-tls-key key.pem --smtp-auth-file accounts
    export LANDFALL_TEST_MAILPIT_URL="http://127.0.0.1:$web_port" LANDFALL_TEST_SMTP_PORT=$port
    export LANDFALL_TEST_SMTP_CA_FILE=$folder/certificate.pem LANDFALL_TEST_SMTP_PASSWORD=$password
}

ready_mailpit() { answers "$LANDFALL_TEST_MAILPIT_URL/readyz"; }
