# Scrapes `stylus run`, `broker` or `monitor`, started with `--http 127.0.0.1:9400`. Any one covers the whole pipeline.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: stylus
    # With tokens and TLS:
    # authorization: { credentials_file: read-token }
    # scheme: https
    # tls_config: { ca_file: broker.crt }
    static_configs:
      - targets: ["127.0.0.1:9400"]
