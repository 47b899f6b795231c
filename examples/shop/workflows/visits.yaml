name: visits
description: Loads each hour's visits from the web servers' logs.
owner: growth
schedule: "@hourly"
catch_up: all

tasks:
  load:
    shell: ./scripts/load_visits.sh
    pool: warehouse
    timeout: 20m
    sla: {within: 45m}
