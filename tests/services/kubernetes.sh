# Kubernetes' API server, etcd and a few controllers, from conda-forge. There is no scheduler and no
# kubelet: the tests play those.

install_kubernetes() {
    from_conda kubernetes kube-apiserver kubernetes-server etcd
    from_debian openssl openssl
}

start_kubernetes() {
    take_ports etcd_port etcd_peer_port kubernetes_port
    local programs=$cache/kubernetes/bin etcd=http://127.0.0.1:$etcd_port peer=http://127.0.0.1:$etcd_peer_port
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=landfall-tests -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE || return
    # The tasks' user has only the rights that a test grants it.
    printf '%s\n' "$password,admin,1,system:masters" "$password-tasks,tasks,2" >tokens.csv
    export LANDFALL_TEST_KUBERNETES_URL=https://127.0.0.1:$kubernetes_port
    export LANDFALL_TEST_KUBERNETES_TOKEN=$password LANDFALL_TEST_KUBERNETES_CERTIFICATE=$folder/cert.pem
    cat >kubeconfig <<YAML
current-context: tests
contexts: [{name: tests, context: {cluster: tests, user: admin}}]
clusters: [{name: tests, cluster: {server: "$LANDFALL_TEST_KUBERNETES_URL", certificate-authority: cert.pem}}]
users: [{name: admin, user: {token: "$password"}}]
YAML
    launch bash -c "
        $programs/etcd --data-dir data --listen-client-urls $etcd --advertise-client-urls $etcd \
            --listen-peer-urls $peer --initial-advertise-peer-urls $peer --initial-cluster default=$peer &
        until curl -fs --noproxy '*' --cacert cert.pem -H 'Authorization: Bearer $password' \
            $LANDFALL_TEST_KUBERNETES_URL/readyz; do sleep 0.2; done &&
            $programs/kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false \
                --controllers job,garbagecollector,resourcequota,serviceaccount &
        exec $programs/kube-apiserver --etcd-servers $etcd --bind-address 127.0.0.1 \
            --secure-port $kubernetes_port --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
            --tls-cert-file cert.pem --tls-private-key-file key.pem --token-auth-file tokens.csv \
            --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
            --service-account-issuer $LANDFALL_TEST_KUBERNETES_URL --service-account-key-file cert.pem \
            --service-account-signing-key-file key.pem"
}

# A controller creates this account.
ready_kubernetes() {
    answers --cacert "$LANDFALL_TEST_KUBERNETES_CERTIFICATE" -H "Authorization: Bearer $password" \
        "$LANDFALL_TEST_KUBERNETES_URL/api/v1/namespaces/default/serviceaccounts/default"
}
