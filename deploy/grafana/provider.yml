apiVersion: 1
providers:
  - name: loop-supervisor
    type: file
    options:
      path: /etc/grafana/dashboards
