schedule: "0 2 * * *"
owner: analytics
tasks:
  models:
    dbt:
      project: shop
      test_target: test
      vars: {day: "{{ ds }}"}
    env:
      PGHOST: ${{ vars.postgres.host }}
      PGPORT: ${{ vars.postgres.port }}
      PGUSER: ${{ vars.postgres.user }}
      PGDATABASE: ${{ vars.postgres.database }}
      PGPASSWORD: {env: PGPASSWORD}
