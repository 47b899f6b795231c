# yaml-language-server: $schema=../.schemas/workflow.json
description: Turns the web servers' logs into sessions.
owner: growth
schedule: ${{ vars.night }}
start: 2020-01-01

tasks:
  parse_logs:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 12}
    writes: [ods.page_views]
  sessions:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 9}
    needs: [parse_logs]
    reads: [ods.page_views]
    writes: [dwd.sessions]
    pool: warehouse
