# Goes in Grafana's provisioning/datasources/. Leave it out if Grafana already has your Prometheus:
# each dashboard lets you choose its data source.
apiVersion: 1
datasources:
  - name: Landfall's Prometheus
    uid: landfall-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 30s
