# yaml-language-server: $schema=../.schemas/workflow.json
description: Copies the shop's tables and the payment provider's file.
owner: platform
schedule: ${{ vars.night }}
start: 2020-01-01

tasks:
  payments:
    description: Every other night, the provider's file is late.
    shell: |
      set -e
      ./scripts/ask_provider.sh {{ scheduled_at | format_date("%s") }} ${{ vars.first_night }}
      ./scripts/work.sh {{ params.seconds }}
    params: {seconds: 8}
    retry_delay: 45s
    writes: [ods.payments]

  copy:
    for_each:
      - {name: orders, seconds: 10}
      - {name: customers, seconds: 6}
      - {name: products, seconds: 3}
      - {name: refunds, seconds: 4}
      - {name: stock, seconds: 5}
    shell: ./scripts/work.sh {{ params.seconds }}
    params:
      seconds: ${{ item.seconds }}
    reads: ["shop.${{ item.name }}"]
    writes: ["ods.${{ item.name }}"]
    pool: shop_db
