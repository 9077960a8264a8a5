"""Train a model on a table of patients, and write it as a new version.

Example:
  python -m training.fit cohort.csv --label relapse --name relapse
"""

from aminet.drafts import replacing
from aminet.errors import AminetError
from aminet.model.store import load_model
from training.cli import command
from training.cli.command import shown_progress
from training.options import FitOptions, lasting


def main() -> None:
    _, data, given = command.parse("fit", __doc__, FitOptions)
    options = FitOptions.of(given)
    parent, active = None, None
    if options.parent:
        parent = load_model(options.parent, models_dir=options.folder).manifest
        active = load_model(parent.name, models_dir=options.folder)
        # Without its label, patient or exclusions, a file must not train in silence.
        own = lasting(parent, given) | {"folds_by": None}
        options = FitOptions.over(own, given, needed={"label", "id", "exclude"})
    options.check_alert_rate()
    if options.name:
        options.store.check_name(options.name, demo=options.demo)
    elif not options.dry_run:
        raise AminetError("Name the model with --name.")
    if options.predictions:
        command.check_out("--predictions", options.predictions, data)
        if not (options.folds or options.folds_by):
            raise AminetError("--predictions are out of fold, so --folds cannot be 0.")

    from training.cohort.cautions import cautions, reach_cautions, summary
    from training.cohort.cohort import read_cohort
    from training.pipeline.retrain import read_for_retraining

    with shown_progress() as progress:
        if parent:
            cohort, options = read_for_retraining(data, options, parent, progress)
        else:
            cohort = read_cohort(data, options, progress=progress)
    if options.alert_rate or options.against:
        from training.pipeline.alerts import check_options

        check_options(cohort, options, cohort.blank.history)
    warnings = cautions(cohort.representative)
    print(*summary(cohort, in_full=options.dry_run), sep="\n", flush=True)
    if options.dry_run:
        for warning in (*reach_cautions(cohort.vocabulary), *warnings):
            print(f"Warning: {warning}")
        return

    from training.pipeline.cores import share_cores
    from training.runtime.workers import starting

    options.store.check_writable()
    jobs = 1 if options.scheduler or options.folds_by else options.folds + 1
    # Importing torch takes seconds, so the workers do it while this process does.
    with starting(share_cores(cohort, options, jobs).workers, "training.pipeline.cross_validation"):
        from training.pipeline.score_sheet import write_rows
        from training.pipeline.train import train
        from training.report.wording import conclusions, own_warnings

    with shown_progress() as progress:
        draft, out_of_fold = train(cohort, options, warnings, progress, active)
        draft.publish(options.store, promote=options.promote, silent=options.silent)
        progress.say("done")
    command.announce(options.store, draft.manifest)
    print("", *conclusions(draft.report, [*warnings, *own_warnings(draft.report)]), sep="\n")
    if options.predictions and out_of_fold is not None:
        with replacing(options.predictions) as path, path.open("wb") as file:
            write_rows(out_of_fold, file, dict(options))


if __name__ == "__main__":
    command.run(main)
