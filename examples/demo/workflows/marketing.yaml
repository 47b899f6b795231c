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
    reads: [dwd.sessions, dwd.orders]
    writes: [dws.attribution]
    pool: warehouse
  campaign_dashboard:
    shell: ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 5}
    needs: [attribution]
    reads: [dws.attribution]
    writes: [mart.campaigns]
    sla: {within: 90s, importance: 2}
