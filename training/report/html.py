"""The report as one page that needs no other file and runs no script."""

import base64
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.metrics.intervals import Estimate, wilson
from aminet.model.targets import duration, with_horizon

# The report's curves, as SVG. No user's text is drawn, so none can be taken for markup.

INK, GREY = "#0b6477", "#8a949b"
OTHERS = ("#c98a2b", "#8f6bb3", "#b5524f", "#5b8c4a")
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "aminet",
    "font.size": 10,
    "legend.frameon": False,
}


def plots(report: dict[str, Any]) -> dict[str, str]:
    """Each curve that the report has, as a data URL."""
    painters: dict[str, Callable[[Axes, Any, dict[str, Any]], None]] = {
        "roc": _roc,
        "precision": _precision,
        "calibration": _calibration,
        "decision": _decision,
        "incidence": _incidence,
    }
    painters |= {"alerts_caught": _alerts_caught, "alerts_burden": _alerts_burden}
    curves, drawn = report.get("curves", {}), {}
    if alerts := report.get("alerts"):
        curves = curves | {"alerts_caught": alerts, "alerts_burden": alerts}
    for name, paint in painters.items():
        if name in curves:
            with rc_context(STYLE):
                figure = Figure(figsize=(4.4, 3.5), layout="constrained")
                axes = figure.subplots()
                axes.spines[["top", "right"]].set_visible(False)
                axes.xaxis.set_major_formatter(PercentFormatter(1))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
                paint(axes, curves[name], report)
                svg = io.BytesIO()
                figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
            drawn[name] = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return drawn


def _roc(axes: Axes, curves: dict[str, list[float]], report: dict[str, Any]) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for index, (name, curve) in enumerate(curves.items()):
        colour, width = (OTHERS[index - 1], 0.9) if index else (INK, 2)
        axes.plot(np.linspace(0, 1, len(curve)), curve, color=colour, linewidth=width, label=name)
    if point := report["metrics"].get("specificity"):
        where = 1 - point["value"], report["metrics"]["sensitivity"]["value"]
        axes.plot(*where, "o", color="black", label="At the threshold")
    axes.set(xlabel="False alarms (1 − specificity)", ylabel="Sensitivity")
    axes.legend(loc="lower right")


def _precision(axes: Axes, curve: list[float], report: dict[str, Any]) -> None:
    axes.plot(np.linspace(0, 1, len(curve)), curve, color=INK, linewidth=2)
    if not report["model"]["classes"]:
        rate = report["metrics"]["observed_rate"]["value"]
        axes.axhline(rate, linestyle=":", color=GREY, label="Flagging at random")
        axes.legend(loc="best")
    axes.set(xlabel="Sensitivity (recall)", ylabel="Positive predictive value", ylim=(0, 1.02))


def _calibration(axes: Axes, curve: dict[str, list[float]], report: dict[str, Any]) -> None:
    seen = curve["observed"]
    low, high = zip(*map(wilson, seen, curve["records"]), strict=True)
    top = min(1.0, 1.05 * max(*curve["predicted"], *high))
    axes.plot([0, top], [0, top], ":", color=GREY, label="Ideal")
    axes.vlines(curve["predicted"], low, high, color=INK, alpha=0.4)
    axes.plot(curve["predicted"], seen, "o", color=INK, label="Equal groups, by risk")
    axes.set(xlabel="Predicted", ylabel="Observed")
    axes.legend(loc="upper left")


def _decision(axes: Axes, curve: dict[str, list[float]], report: dict[str, Any]) -> None:
    cuts, top = curve["thresholds"], report["metrics"]["observed_rate"]["value"]
    axes.plot(cuts, curve["model"], color=INK, linewidth=2, label="Act on those flagged")
    axes.plot(cuts, curve["everyone"], color=OTHERS[0], label="Act on everyone")
    for each in report["net_benefit"]:
        if each["low"] is not None:
            axes.vlines(each["risk"], each["low"], each["high"], color=INK, alpha=0.4)
    axes.axhline(0, linestyle=":", color=GREY, label="Act on no one")
    axes.set(
        xlabel="Risk at which you would act", ylabel="Net benefit", ylim=(-0.15 * top, 1.1 * top)
    )
    axes.legend(loc="best")


def _alerts_caught(axes: Axes, alerts: dict[str, Any], _: dict[str, Any]) -> None:
    _by_alert_rate(axes, alerts, "events_caught")
    axes.set(ylabel="Events with an alert before them", ylim=(0, 1.02))


def _alerts_burden(axes: Axes, alerts: dict[str, Any], _: dict[str, Any]) -> None:
    _by_alert_rate(axes, alerts, "alerts_per_true")
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.set(ylabel="Alerts for each true one", ylim=(0, None))


def _by_alert_rate(axes: Axes, alerts: dict[str, Any], figure: str) -> None:
    lines = {"thresholds": ("This model", INK), "against": ("The score in use", OTHERS[0])}
    for key, (label, colour) in lines.items():
        rows = [r for r in alerts[key] if r["alert_rate"] and r[figure] and r[figure]["value"]]
        rates = [row["alert_rate"]["value"] for row in rows]
        if rows:
            axes.plot(rates, [row[figure]["value"] for row in rows], ".-", c=colour, label=label)
        for rate, row in zip(rates, rows, strict=True):
            if row[figure]["low"] is not None:
                axes.vlines(rate, row[figure]["low"], row[figure]["high"], color=colour, alpha=0.4)
            if row.get("is_chosen"):
                axes.plot(rate, row[figure]["value"], "o", color="black", label="At the threshold")
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.set(xlabel="Alerts for each 100 patient-days", xlim=(0, None))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best")


def _incidence(axes: Axes, curves: dict[str, Any], report: dict[str, Any]) -> None:
    days, colours = curves["days"], (INK, *OTHERS)
    for number, group in reversed(list(enumerate(curves["groups"]))):
        seen, colour = group["observed"], colours[number]
        axes.plot(days[: len(seen)], seen, ".-", color=colour, label=f"Group {number + 1}")
        axes.plot(days[-1], group["predicted"], "D", color=colour, markerfacecolor="none")
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.set(xlabel="Days", ylabel="Observed risk", ylim=(0, None))
    axes.set_xticks(days[:: -(-len(days) // 7)])
    axes.legend(loc="upper left")


def render(report: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader("training.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"estimate": _estimate, "number": _number}
    environment.globals |= {"fewest": FEWEST_PATIENTS, "with_horizon": with_horizon}
    environment.globals |= {"duration": duration}
    return environment.get_template("report.html").render(**report, plots=plots(report))


def _number(value: float | None, form: str = ",") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def _estimate(figure: Estimate | None, form: str = ".3f", unit: float = 1) -> Markup:
    ends = (figure["value"], figure["low"], figure["high"]) if figure else (None,)
    parts = [_number(end and end / unit, form) for end in ends]
    if not figure or figure["low"] is None:
        return Markup("{}").format(parts[0])
    return Markup('{} <span class="interval">{} to {}</span>').format(*parts)
