# yaml-language-server: $schema=.schemas/project.json
# The warehouse of `landfall demo`. A night lasts two minutes, and all data is synthetic.
timezone: UTC

vars:
  # `landfall demo` sets these two, so that the first night begins at once.
  night: "0 0/2 * * * ?"
  first_night: 0

pools:
  shop_db: 3
  warehouse: 3

connections:
  mart: {url: "sqlite:mart.db"}

test_connections:
  mart: {url: "sqlite:scratch.db"}

tables:
  mart.reorder_list:
    sla: {within: 80s, importance: 3}

defaults:
  retries: 1
  retry_delay: 5s
  timeout: 90s
