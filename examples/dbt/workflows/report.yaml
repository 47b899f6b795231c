schedule: "0 2 * * *"
owner: finance
tasks:
  send:
    shell: echo "The sales of {{ ds }} are ready."
    needs: [analytics/daily_sales]
