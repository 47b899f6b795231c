name: month_end
description: Closes last month's books on the third workday.
owner: finance
schedule: "0 9 * * *"
calendar: office
workday: 3

tasks:
  close:
    shell: echo "closing the month before $LANDFALL_DS"
    needs:
      - {task: sales/check, period: month, offset: -1}
    sla: {by: "12:00", importance: 3}
    rerun: never
