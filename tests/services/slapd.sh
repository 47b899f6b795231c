# OpenLDAP, from Debian. It answers only over TLS. Each test makes a subtree of its own.

install_slapd() {
    from_debian openssl openssl
    from_debian slapd slapd
    from_debian ldapmodify ldap-utils
}

start_slapd() {
    take_ports port tls_port
    local key=(-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    openssl req "${key[@]}" -subj /CN=authority -keyout ca.key -out ca.pem || return
    openssl req "${key[@]}" -subj /CN=slapd -CA ca.pem -CAkey ca.key -keyout key.pem -out certificate.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE || return
    mkdir data
    # Like Active Directory, it takes a name with an empty password as an anonymous bind.
    cat >slapd.conf <<CONF
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile $folder/certificate.pem
TLSCertificateKeyFile $folder/key.pem
security tls=1
allow bind_anon_dn
database mdb
dbnosync
directory $folder/data
suffix dc=example
rootdn cn=admin,dc=example
rootpw $password
access to * by users read by anonymous auth
CONF
    printf 'dn: dc=example\nobjectClass: domain\ndc: example\n' | slapadd -f slapd.conf || return
    export LANDFALL_TEST_LDAP_URL=ldap://127.0.0.1:$port LANDFALL_TEST_LDAPS_URL=ldaps://127.0.0.1:$tls_port
    export LANDFALL_TEST_LDAP_CA_FILE=$folder/ca.pem LANDFALL_TEST_LDAP_PASSWORD=$password
    launch slapd -d 0 -f slapd.conf -h "$LANDFALL_TEST_LDAP_URL $LANDFALL_TEST_LDAPS_URL"
}

ready_slapd() { LDAPTLS_CACERT=$LANDFALL_TEST_LDAP_CA_FILE ldapwhoami -x -H "$LANDFALL_TEST_LDAPS_URL"; }
