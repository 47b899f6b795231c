name: report
on: {table: mart.sales}
tasks:
  send:
    shell: echo reporting on {{ event.table }} for {{ ds }}
    sla: {within: 10m}
