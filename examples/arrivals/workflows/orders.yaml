name: orders
on: {file: inbox/*.csv, stable_for: 1s}
tasks:
  list:
    shell: sh scripts/list.sh {{ event.path }} >> "$LANDFALL_OUTPUT"
  load:
    for_each: "{{ outputs.list.regions }}"
    needs: list
    max_active_items: 2
    pool: warehouse
    retries: 2
    shell: sh scripts/load.sh {{ event.path }} {{ item }} >> "$LANDFALL_OUTPUT"
  rebuild:
    if: outputs.list.orders > 1000
    needs: [list, load]
    shell: echo rebuilding the sales table
  merge:
    if: outputs.list.orders <= 1000
    needs: [list, load]
    shell: echo merging {{ outputs.load.orders | default("[]") | from_json | sum }} orders
  publish:
    needs: [rebuild, merge]
    writes: mart.sales
    shell: echo published
