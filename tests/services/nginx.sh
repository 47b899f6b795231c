# nginx, from Debian, as a TLS proxy. The test that needs it starts it, in front of its own service.

install_nginx() {
    from_debian nginx nginx-light
    from_debian openssl openssl
}

start_nginx() { :; }

ready_nginx() { :; }
