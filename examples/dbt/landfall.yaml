# A dbt project on PostgreSQL, model by model. Its data is made up.
#
#     pip install dbt-core dbt-postgres
#     export PGPASSWORD=...
#     landfall run examples/dbt analytics

vars:
  postgres: {host: 127.0.0.1, port: 5432, user: landfall, database: postgres}
