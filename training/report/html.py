"""The report as one page that needs no other file and runs no script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from service.inference.findings.vocabulary import FEWEST_PATIENTS
from service.inference.network.targets import duration, with_horizon
from training.evaluation.metrics import Estimate
from training.report.plots import plots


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
    parts = [_number(each and each / unit, form) for each in ends]
    if not figure or figure["low"] is None:
        return Markup("{}").format(parts[0])
    return Markup('{} <span class="interval">{} to {}</span>').format(*parts)
