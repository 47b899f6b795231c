# Goes in Grafana's provisioning/dashboards/. Copy the dashboards themselves to `path`.
apiVersion: 1
providers:
  - name: landfall
    folder: Landfall
    type: file
    options:
      path: /var/lib/grafana/dashboards/landfall
