"""Measure a saved model on another site's or a later period's patients, and optionally
recalibrate it to them.

Example:
  python -m training.evaluate relapse other_site.csv --label relapse --out validation
"""

import json
from pathlib import Path
from typing import Any

from aminet.drafts import replacing
from aminet.errors import AminetError
from aminet.model.scorer import REPORT_FILE
from aminet.model.store import load_model
from training.cli import command
from training.cli.command import PrintedProgress
from training.options import EvaluateOptions, inherited


def main() -> None:
    name, data, given = command.parse("evaluate", __doc__, EvaluateOptions, model="MODEL[@VERSION]")
    model = load_model(name, models_dir=EvaluateOptions.of(given).folder)
    own = inherited(model.manifest, EvaluateOptions, given, but=["name"])
    options = EvaluateOptions.over(own, given, needed={"label"})
    if options.recalibrate:
        options.check_alert_rate()
        options.store.check_name(options.name or model.manifest.name, demo=model.manifest.demo)
    elif options.name:
        raise AminetError("--name is for the version that --recalibrate writes.")

    from training.cohort.cohort import check_classes, read_test_cohort
    from training.pipeline.external import validate
    from training.report.wording import conclusions

    progress = PrintedProgress()
    cohort = read_test_cohort(data, options, model.manifest, progress=progress)
    check_classes(cohort, to_train=options.recalibrate)
    report, warnings, recalibrated = validate(model, cohort, options, progress)
    _write(report, options.out / "report")
    print(*conclusions(report, warnings), sep="\n")
    print(f"The report is {options.out / REPORT_FILE}")
    if recalibrated:
        _write(recalibrated.report, options.out / "recalibrated")
        is_new = recalibrated.manifest.name not in options.store.names()
        silent = is_new and model.is_silent  # A new model is served at once.
        recalibrated.publish(options.store, promote=options.promote, silent=silent)
        print("\nRecalibrated:", *recalibrated.report["verdict"], sep="\n")
        command.announce(options.store, recalibrated.manifest)
        if not options.name:
            print("Promoting it changes the risks at every site. For one site alone, give --name.")


def _write(report: dict[str, Any], stem: Path) -> None:
    from training.report import html

    figures = json.dumps(report, indent=1, ensure_ascii=False, allow_nan=False)
    for suffix, content in ((".html", html.render(report)), (".json", figures)):
        with replacing(stem.with_suffix(suffix)) as draft:
            draft.write_bytes(content.encode())


if __name__ == "__main__":
    command.run(main)
