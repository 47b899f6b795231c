"""A timetable that calls itself a crontab, and leaves out some of its ticks."""

import pendulum
from airflow.plugins_manager import AirflowPlugin
from airflow.timetables.base import DagRunInfo
from airflow.timetables.trigger import CronTriggerTimetable


class AfterHoliday(CronTriggerTimetable):
    """It has no run until the third full hour from now."""

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        return DagRunInfo.exact(pendulum.now("UTC").start_of("hour").add(hours=3))


class HolidayPlugin(AirflowPlugin):
    name = "holidays"
    timetables = (AfterHoliday,)
