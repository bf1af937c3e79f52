scrape_configs:
  - job_name: loop-supervisor
    scrape_interval: 15s
    authorization:
      credentials_file: /run/secrets/reader  # The read-only token
    static_configs:
      - targets: ["gateway:8787"]
