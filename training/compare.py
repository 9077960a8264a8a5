"""Compare multiple-instance networks and tuned baselines on the same folds.

Models: mi-net-instance, mi-net, mi-net-ds, mi-net-rc, attention, gated-attention, ami-net,
ami-net-plus, lr, svm, rf, xgboost, and ami-net-plus-taught, which is what `fit` makes. Only by
name: ami-net-plus-slot-gate and ami-net-plus-paper.

Example:
  python -m training.compare cohort.csv --label relapse --id patient --out comparison
  python -m training.compare musk1.csv --label label --bag bag --models mi-net,rf --out musk
"""

from aminet.errors import AminetError
from training.cli import command
from training.cli.command import PrintedProgress
from training.comparison.candidates import parse_candidates
from training.options import CompareOptions


def main() -> None:
    _, paths, given = command.parse("compare", __doc__, CompareOptions)
    options = CompareOptions.of(given)
    if options.follow_up or options.outcome:
        raise AminetError("compare takes no --follow-up. The report of `fit` compares with Cox.")
    candidates = parse_candidates(options.models, vectors=bool(options.bag), epochs=options.epochs)

    from training.cohort.cautions import cautions, summary
    from training.cohort.cohort import read_cohort
    from training.comparison import results
    from training.comparison.inputs import Data, cohort_of
    from training.comparison.jobs import make_splits, run_jobs
    from training.comparison.vectors import read_vector_bags

    data: Data
    if options.bag:
        data = read_vector_bags(paths, options, options.bag)
        print(*data.summary(), sep="\n", flush=True)
    else:
        data = read_cohort(paths, options)
        warnings = (f"Warning: {each}" for each in cautions(data))
        print(*summary(data, in_full=False), *warnings, sep="\n", flush=True)
    splits = make_splits(data, folds=options.folds, repeats=options.repeats, seed=options.seed)
    saved = options.out / "jobs"
    saved.mkdir(parents=True, exist_ok=True)
    shares = run_jobs(
        data,
        candidates,
        splits,
        saved,
        progress=PrintedProgress(),
        processes=options.jobs,
        scheduler=options.scheduler,
    )
    found = results.measure(cohort_of(data), splits, shares, seed=options.seed)
    results.write(found, options.out)
    print("", *results.lines(found), sep="\n")
    print(f"Wrote results.csv, differences.csv and results.png in {options.out}")


if __name__ == "__main__":
    command.run(main)
