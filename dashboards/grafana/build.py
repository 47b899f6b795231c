#!/usr/bin/env python3
"""Builds the dashboards with Grafana's Foundation SDK. With --check, it only compares."""

import json
import sys
from pathlib import Path

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as looks
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
JOB = 'job="$job"'
OWNED = 'job="$job", owner=~"$owner"'
SLA = "workflow, task, owner"

Panel = Builder[model.Panel]
# The colour below all thresholds, then each threshold with the colour from there on.
Colours = tuple[str, list[tuple[float, str]]]
NEUTRAL: Colours = ("blue", [])
NONE_IS_GOOD: Colours = ("green", [(1, "red")])
ATTAINMENT: Colours = ("red", [(0.9, "orange"), (0.99, "green")])
FULLNESS: Colours = ("green", [(0.8, "orange"), (1, "red")])


def query(expression: str, legend: str = "", name: str = "A") -> prometheus.Dataquery:
    return (
        prometheus.Dataquery()
        .datasource(SOURCE)
        .expr(expression)
        .legend_format(legend)
        .ref_id(name)
    )


def thresholds(colours: Colours) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(None, colours[0]), *(model.Threshold(*step) for step in colours[1])]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def number(title: str, about: str, expression: str, unit: str, colours: Colours = NEUTRAL) -> Panel:
    panel = stat.Panel().title(title).description(about).datasource(SOURCE).span(6).height(4)
    panel.unit(unit).thresholds(thresholds(colours)).reduce_options(last_value())
    panel.color_mode(looks.BigValueColorMode.VALUE).graph_mode(looks.BigValueGraphMode.NONE)
    return panel.with_target(query(expression).instant())


def bars(
    title: str, about: str, expression: str, legend: str, unit: str, colours: Colours = NEUTRAL
) -> Panel:
    panel = bargauge.Panel().title(title).description(about).datasource(SOURCE).span(12).height(8)
    panel.unit(unit).min(0).thresholds(thresholds(colours)).reduce_options(last_value())
    panel.orientation(looks.VizOrientation.HORIZONTAL).no_value("None")
    panel.display_mode(looks.BarGaugeDisplayMode.BASIC).display_name("${__series.name}")
    if unit == "percentunit":
        panel.max(1)
    return panel.with_target(query(expression, legend).instant())


def lines(title: str, about: str, unit: str, series: dict[str, str]) -> Panel:
    """`series` has the expressions by their legends."""
    panel = timeseries.Panel().title(title).description(about).datasource(SOURCE).span(12).height(8)
    legend = common.VizLegendOptions().show_legend(True).placement(looks.LegendPlacement.BOTTOM)
    panel.unit(unit).axis_soft_min(0).fill_opacity(8).legend(legend)
    for name, (label, expression) in zip("ABCD", series.items(), strict=False):
        panel.with_target(query(expression, label, name).range())
    return panel


def next_deadlines() -> Panel:
    deadline = f"max by ({SLA}) (landfall_sla_deadline_timestamp_seconds{{{OWNED}}})"
    expected = f"max by ({SLA}) (landfall_sla_expected_timestamp_seconds{{{OWNED}}})"
    columns = {
        "On time": (f"max by ({SLA}) (landfall_sla_on_time_probability{{{OWNED}}})", "percentunit"),
        "Deadline": (f"1000 * {deadline}", "dateTimeAsIso"),
        "Expected": (f"1000 * {expected}", "dateTimeAsIso"),
        "To spare": (f"{deadline} - {expected}", "s"),
        "Importance": (f"max by ({SLA}) (landfall_sla_importance{{{OWNED}}})", "none"),
    }
    panel = table.Panel().title("Tonight: every SLA, worst first").span(24).height(10)
    panel.description("Each SLA's next deadline. One that cannot land has no expected time.")
    names = {"workflow": "Workflow", "task": "Task", "owner": "Owner"}
    for name, (title, (expression, unit)) in zip("ABCDE", columns.items(), strict=True):
        panel.with_target(query(expression, name=name).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(title, [model.DynamicConfigValue("unit", unit)])
        names[f"Value #{name}"] = title
    panel.thresholds(thresholds(("red", [(0.5, "orange"), (0.7, "green")])))
    coloured = model.DynamicConfigValue("custom.cellOptions", {"type": "color-text"})
    panel.override_by_name("On time", [coloured])
    layout = {"excludeByName": {"Time": True}, "renameByName": names}
    panel.with_transformation(model.DataTransformerConfig("merge", options={}))
    panel.with_transformation(model.DataTransformerConfig("organize", options=layout))
    return panel.datasource(SOURCE).sort_by(
        [common.TableSortByFieldState().display_name("On time")]
    )


def attainment(window: str, by: str = "") -> str:
    outcomes = f'landfall_sla_outcomes{{{OWNED}, window="{window}"'
    return f'sum by ({by}) ({outcomes}, result="met"}}) / sum by ({by}) ({outcomes}}})'


def total(metric: str, by: str = "", scope: str = JOB) -> str:
    """Only the leader tells of the project, so a sum over nodes counts nothing twice."""
    return f"sum by ({by}) (landfall_{metric}{{{scope}}})"


def per_minute(metric: str, by: str = "", scope: str = JOB) -> str:
    return f"60 * sum by ({by}) (rate(landfall_{metric}{{{scope}}}[$__rate_interval]))"


def quantiles(metric: str) -> dict[str, str]:
    buckets = f"sum by (le) (rate(landfall_{metric}_bucket{{{JOB}}}[$__rate_interval]))"
    shares = {"median": 0.5, "95th percentile": 0.95}
    return {name: f"histogram_quantile({share}, {buckets})" for name, share in shares.items()}


def share(part: str, whole: str, by: str) -> str:
    return f"{total(part, by)} / ({total(whole, by)} > 0)"


def slas() -> list[Panel]:
    met = "The share of SLAs that landed by their deadline."
    at_risk = f"sum(landfall_sla_at_risk{{{OWNED}}})"
    causes = f"sort_desc(topk(10, {total('sla_misses_by_cause', 'cause', OWNED)}))"
    missed = f"sort_desc(topk(10, {total('sla_misses', 'workflow, task', OWNED)} > 0))"
    return [
        number("At risk now", "By the project's settings.", at_risk, "none", NONE_IS_GOOD),
        number("Met, past day", met, attainment("1d"), "percentunit", ATTAINMENT),
        number("Met, past week", met, attainment("7d"), "percentunit", ATTAINMENT),
        number("Met, past 30 days", met, attainment("30d"), "percentunit", ATTAINMENT),
        next_deadlines(),
        bars(
            "Attainment by owner, 30 days",
            met,
            f"sort({attainment('30d', 'owner')})",
            "{{owner}}",
            "percentunit",
            ATTAINMENT,
        ),
        lines(
            "Attainment over a moving week",
            met,
            "percentunit",
            {"{{owner}}": attainment("7d", "owner")},
        ),
        bars(
            "What caused misses, 30 days",
            "The task, pool or connection behind each miss.",
            causes,
            "{{cause}}",
            "none",
        ),
        bars(
            "Missed most, 30 days", "The SLAs themselves.", missed, "{{workflow}}/{{task}}", "none"
        ),
        lines(
            "Chance of the next deadline",
            "The ten SLAs with the least.",
            "percentunit",
            {
                "{{workflow}}/{{task}}": f"bottomk(10, {total('sla_on_time_probability', 'workflow, task', OWNED)})"
            },
        ),
        lines(
            "Tasks likely to fail",
            "Of all owners. `landfall risks` has the evidence.",
            "none",
            {"{{cause}}": total("tasks_at_risk", "cause")},
        ),
    ]


def review() -> list[Panel]:
    window = f'{JOB}, window="$window"'

    def met(metric: str, by: str, scope: str) -> str:
        on_time = total(metric, by, scope + ', result="met"')
        return f"{on_time} / ({total(metric, by, scope)} > 0)"

    def top(metric: str, by: str) -> str:
        return f"sort_desc(topk(10, {total(metric, by, window)} > 0))"

    drifting = total("review_drift_crossing_timestamp_seconds", "workflow, task", window)
    last_day = f"1000 * {total('review_last_day_timestamp_seconds')}"
    missed = total("review_outcomes", scope=f'{window}, result="missed"')
    best = f"max(landfall_review_saved_misses{{{window}}})"
    return [
        number(
            "Last day",
            "The period ends on this day. To move it, move the end of the time range.",
            last_day,
            "dateTimeAsLocal",
        ),
        number(
            "SLAs met",
            "Imported history counts too.",
            met("review_outcomes", "", window),
            "percentunit",
            ATTAINMENT,
        ),
        number("Misses", "In the period.", missed, "none", NONE_IS_GOOD),
        number("The best change saves", "Misses in the period's last month.", best, "none"),
        bars(
            "Are we getting better? Met, by week",
            "The past 90 days, by each week's Monday.",
            met("review_weekly_outcomes", "week", OWNED),
            "{{week}}",
            "percentunit",
            ATTAINMENT,
        ),
        bars(
            "Met, by owner",
            "In the period. Choose an owner above to see its weeks.",
            f"sort({met('review_outcomes', 'owner', window)})",
            "{{owner}}",
            "percentunit",
            ATTAINMENT,
        ),
        bars(
            "Who causes the misses?",
            "By the owner of the cause, of its own SLAs and of others'.",
            top("review_misses_caused", "owner, of"),
            "{{owner}}: {{of}}",
            "none",
        ),
        bars(
            "What causes the misses?",
            "With the cause's owner.",
            top("review_cause_misses", "cause, owner"),
            "{{cause}} ({{owner}})",
            "none",
        ),
        bars(
            "Time to acknowledge and to mend",
            "Medians over the incidents and failures that caused a miss.",
            total("review_response_seconds", "owner, step", window),
            "{{owner}}: {{step}}",
            "s",
        ),
        bars(
            "What should we fix or buy first?",
            "The misses that each change alone would have saved in the period's last month.",
            top("review_saved_misses", "change"),
            "{{change}}",
            "none",
        ),
        bars(
            "What can we promise?",
            "How much later each deadline must be to hold on 95% of nights.",
            top("review_deadline_shortfall_seconds", "workflow, task"),
            "{{workflow}}/{{task}}",
            "s",
        ),
        bars(
            "Drifting toward their deadlines",
            "The time until each SLA's usual landing passes its deadline.",
            f"sort(clamp_min({drifting} - time(), 0))",
            "{{workflow}}/{{task}}",
            "s",
        ),
    ]


def forecast() -> list[Panel]:
    covered = "The share that fell within the forecast's range, which should be near 80%."
    brier = (
        "The mean squared error of the chances given at the tick. 0 is best, and a coin gets 0.25."
    )
    honest: Colours = ("red", [(0.6, "orange"), (0.7, "green")])
    met = total("forecast_sla_outcomes", "chance", f'{JOB}, result="met"')
    landings, durations = (f'{JOB}, of="{kind}"' for kind in ("landing", "duration"))
    age = f"time() - {total('forecast_timestamp_seconds')}"
    return [
        number(
            "Landings within range",
            covered,
            total("forecast_coverage_ratio", scope=landings),
            "percentunit",
            honest,
        ),
        number(
            "Durations within range",
            covered,
            total("forecast_coverage_ratio", scope=durations),
            "percentunit",
            honest,
        ),
        number(
            "Brier score",
            brier,
            total("forecast_brier_score"),
            "none",
            ("green", [(0.1, "orange"), (0.25, "red")]),
        ),
        number(
            "Age of the forecast",
            "It rests for up to ten minutes when nothing happens.",
            age,
            "s",
            ("green", [(900, "red")]),
        ),
        bars(
            "SLAs met, by the chance that they were given",
            "Each bar should lie within its own band.",
            f"{met} / {total('forecast_sla_outcomes', 'chance')}",
            "{{chance}}",
            "percentunit",
        ),
        lines(
            "Within range",
            covered,
            "percentunit",
            {"{{of}}": total("forecast_coverage_ratio", "of")},
        ),
        lines(
            "Error",
            "How far the median was off, on average.",
            "s",
            {"{{of}}": total("forecast_error_seconds", "of")},
        ),
        lines(
            "Bias",
            "Above zero, things take longer than forecast.",
            "s",
            {"{{of}}": total("forecast_bias_seconds", "of")},
        ),
        lines(
            "Time to forecast", "One refresh.", "s", {"refresh": total("forecast_duration_seconds")}
        ),
        lines(
            "Size",
            "What is simulated, and what the scores rest on.",
            "short",
            {
                "instances simulated": total("forecast_instances"),
                "{{of}}s scored": total("forecast_scored", "of"),
            },
        ),
    ]


def health() -> list[Panel]:
    one: Colours = ("red", [(1, "green"), (2, "red")])
    deliveries = per_minute("alert_deliveries_total", "channel, status")
    return [
        number("Leaders", "There should be exactly one.", total("leader"), "none", one),
        number(
            "Stalled nodes",
            "`landfall status` gives the cause.",
            total("stalled"),
            "none",
            NONE_IS_GOOD,
        ),
        number(
            "Problems in the release",
            "Errors in its files.",
            total("release_problems"),
            "none",
            NONE_IS_GOOD,
        ),
        number(
            "Oldest unsent message",
            "In the outbox.",
            total("alert_outbox_oldest_age_seconds"),
            "s",
            ("green", [(60, "orange"), (600, "red")]),
        ),
        lines(
            "Attempts a minute",
            "By how they ended.",
            "short",
            {"{{status}}": per_minute("attempts_total", "status")},
        ),
        lines(
            "Instances of open runs",
            "By state.",
            "short",
            {"{{state}}": total("open_run_instances", "state")},
        ),
        lines("Alerts firing", "By kind.", "short", {"{{kind}}": total("alerts_firing", "kind")}),
        lines(
            "Messages a minute",
            "Sent, or given up.",
            "short",
            {
                "{{channel}} {{status}}": f"{deliveries} > 0",
                "all": per_minute("alert_deliveries_total"),
            },
        ),
        lines(
            "Outbox",
            "Messages that have yet to be sent.",
            "short",
            {"{{channel}}": total("alert_outbox_messages", "channel")},
        ),
        lines(
            "Time to deliver",
            "From the outbox to the channel's answer.",
            "s",
            quantiles("alert_delivery_delay_seconds"),
        ),
        lines(
            "Requests a minute",
            "By status.",
            "short",
            {"{{code}}": per_minute("http_requests_total", "code")},
        ),
        lines(
            "Time to reply",
            "Of the API and the pages.",
            "s",
            quantiles("http_request_duration_seconds"),
        ),
    ]


def capacity() -> list[Panel]:
    ahead = (
        "Slots in use or waited for at the busiest time within a day. Past 100%, tasks will wait."
    )
    ready = f'sum(landfall_worker_state{{{JOB}, state="ready"}}) or {total("leader")} * 0'
    panels = [
        number(
            "Workers ready", "Those that take new attempts.", ready, "none", ("red", [(1, "green")])
        ),
        number("Worker slots", "In all queues.", total("worker_slots"), "none"),
        number("Slots in use", "Attempts that are running.", total("worker_slots_in_use"), "none"),
        number("Open runs", "Those that have not ended.", total("open_runs"), "none"),
    ]
    for kind in ("pool", "queue"):
        legend, slots = f"{{{{{kind}}}}}", f"{kind}_slots"
        used, peak = (
            share(f"{slots}_in_use", slots, kind),
            share(f"{kind}_forecast_peak_slots", slots, kind),
        )
        panels.append(
            lines(f"Use of each {kind}", "The share of its slots.", "percentunit", {legend: used})
        )
        panels.append(
            bars(
                f"Forecast peak of each {kind}",
                ahead,
                f"sort_desc({peak})",
                legend,
                "percentunit",
                FULLNESS,
            )
        )

    def by_worker(title: str, about: str, expression: str) -> Panel:
        return lines(title, about, "percentunit", {"{{worker}}": expression})

    def taken(resource: str) -> str:
        return f"1 - {share(f'worker_{resource}_free_bytes', f'worker_{resource}_size_bytes', 'worker')}"

    return [
        *panels,
        lines(
            "Wait for a slot",
            "From being ready to starting.",
            "s",
            quantiles("attempt_wait_seconds"),
        ),
        by_worker(
            "Processors", "In use on each worker's host.", total("worker_cpu_ratio", "worker")
        ),
        by_worker("Memory", "In use on each worker's host.", taken("memory")),
        by_worker("Disk", "In use where each worker works.", taken("disk")),
    ]


def variable(name: str, label: str, series: str) -> dashboard.QueryVariable:
    values = dashboard.QueryVariable(name).label(label).datasource(SOURCE)
    values.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(
        model.VariableSort.ALPHABETICAL_ASC
    )
    return values.query(f"label_values({series}, {name})")


def render(name: str, title: str, since: str, panels: list[Panel]) -> str:
    board = dashboard.Dashboard(f"Landfall: {title}").uid(f"landfall-{name}").tags(["landfall"])
    board.time(f"now-{since}", "now").refresh("1m").timezone("browser")
    board.tooltip(model.DashboardCursorSync.CROSSHAIR)
    others = dashboard.DashboardLink("Landfall").type(model.DashboardLinkType.DASHBOARDS)
    board.link(others.tags(["landfall"]).include_vars(True))
    board.with_variable(
        dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    )
    board.with_variable(variable("job", "Installation", "landfall_build_info"))
    if name == "review":
        month = model.VariableOption(text="30d", value="30d")
        windows = dashboard.CustomVariable("window").label("Period").values("7d,30d,90d")
        board.with_variable(windows.current(month))
    owned = {"slas": "landfall_sla_(outcomes|importance)", "review": "landfall_review_outcomes"}
    if name in owned:
        owners = variable("owner", "Owner", f'{{__name__=~"{owned[name]}", {JOB}}}')
        everyone = model.VariableOption(text="All", value="$__all")
        board.with_variable(owners.multi(True).include_all(True).all_value(".*").current(everyone))
    for place, panel in enumerate(panels, start=1):
        panel.build().id_val = place
        board.with_panel(panel)
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


def main() -> None:
    for name, title, since, panels in [
        ("slas", "SLA overview", "30d", slas()),
        ("review", "review", "30d", review()),
        ("forecast", "forecast quality", "7d", forecast()),
        ("health", "scheduler and alert delivery", "24h", health()),
        ("capacity", "capacity", "24h", capacity()),
    ]:
        path = Path(__file__).parent / "dashboards" / f"{name}.json"
        text = render(name, title, since, panels)
        if sys.argv[1:] != ["--check"]:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is not what {__file__} builds; run that")


if __name__ == "__main__":
    main()
