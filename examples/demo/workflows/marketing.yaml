# yaml-language-server: $schema=../.schemas/workflow.json
description: Credits orders to campaigns.
owner: growth
schedule: ${{ vars.night }}
start: 2020-01-01

tasks:
  attribution:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 14}
    needs: [traffic/sessions, warehouse/orders]
    pool: warehouse
  campaign_dashboard:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 5}
    needs: [attribution]
    sla: {within: 90s, importance: 2}
