# For deploy/docker/compose.yaml. Elsewhere, list the admin port of each of your replicas.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: weir
    static_configs:
      - targets: ["weir-1:6070", "weir-2:6070"]
