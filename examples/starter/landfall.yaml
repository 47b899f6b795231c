# yaml-language-server: $schema=.schemas/project.json
timezone: UTC

# How many tasks may use something at once.
pools:
  mart: 1

# A server looks like {url: "postgres://etl@db/mart", password: {env: MART_PASSWORD}}.
connections:
  mart: {url: "sqlite:mart.db"}

# What `landfall test` uses in their place.
test_connections:
  mart: {url: "sqlite:scratch.db"}

defaults:
  retries: 1
  retry_delay: 1m
  timeout: 1h

# Until these are filled in, alerts reach only the pages and `landfall alerts`.
# A workflow with `owner: data` then alerts that address, and `landfall alerts test data` tries it.
# owners:
#   data: {email: data@example.com}
# alerting:
#   smtp: {host: smtp.example.com, username: landfall, password: {env: SMTP_PASSWORD}, from: landfall@example.com}
