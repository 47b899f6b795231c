# Scrapes one installation of Landfall. Give each installation a job of its own.
rule_files: [landfall.rules.yml]

scrape_configs:
  - job_name: landfall
    scrape_interval: 30s
    authorization:
      # landfall tokens create prometheus --role viewer --expires-in never > landfall.token
      credentials_file: landfall.token
    static_configs:
      # Every node that runs `landfall serve`, standbys too, and not a load balancer before them.
      - targets: ["127.0.0.1:8470"]
