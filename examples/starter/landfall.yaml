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
