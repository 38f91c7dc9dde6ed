# For deploy/docker/compose.yaml.
apiVersion: 1
providers:
  - name: Weir
    type: file
    options: { path: /deploy/grafana }
