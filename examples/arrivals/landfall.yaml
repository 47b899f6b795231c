# A file starts a run, which fans out over the file's regions and then takes one of two branches.
# The table that it writes starts the report. To try it, with made-up orders:
#
#     landfall serve examples/arrivals
#     mkdir examples/arrivals/inbox && cp examples/arrivals/orders.csv examples/arrivals/inbox
pools: {warehouse: 4}
