"""AMI-Net+ as a scikit-learn estimator, over the same pipeline as `python -m training.fit`."""

import datetime
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from aminet import text
from aminet.arrays import Array
from aminet.errors import AminetError, listed
from aminet.metrics.figures import Auc
from aminet.model.manifest import new_version
from aminet.model.scorer import Model
from aminet.model.targets import FollowUpTarget
from training.cohort.cautions import cautions, summary
from training.cohort.cohort import read_cohort, read_labelled
from training.cohort.coverage import Coverage
from training.cohort.follow_up import FollowUpLabels, in_unit
from training.cohort.labels import UNLABELLED, meanings, read_labels
from training.cohort.reader import is_censoring_flag
from training.cohort.table import Table
from training.cohort.table_reader import TableReader
from training.options import CohortOptions, FitOptions, ModelOptions, for_scoring
from training.pipeline.train import train
from training.report.wording import own_warnings
from training.runtime.progress import Progress
from training.sources.frames import frame_of, is_pandas, split_outcome, text_of


@dataclass(frozen=True, eq=False)
class SurvivalCurve:
    """`y` is the chance of not having had the event by each time of `x`. Both are (time,).

    The times are few, so it is straight between them: steps would understate every risk.
    """

    x: Array
    y: Array

    @property
    def domain(self) -> tuple[float, float]:
        return float(self.x[0]), float(self.x[-1])

    def __call__(self, times: Any) -> Any:
        """At a time or an array of them, from 0 to the horizon."""
        start, end = self.domain
        if not (np.greater_equal(times, start) & np.less_equal(times, end)).all():
            raise ValueError(f"The model predicts only from {start:g} to its horizon, {end:g}.")
        return np.interp(times, self.x, self.y)


FOLLOW_UP_OPTIONS = ("positive", "competing", "follow_up", "follow_up_unit", "horizon_days")
Columns = str | Sequence[str] | None


class InputError(AminetError, ValueError):
    """A ValueError too, as scikit-learn's callers expect."""


@contextmanager
def _in_python_terms() -> Iterator[None]:
    """The pipeline's messages name flags and lines, which are parameters and rows here."""
    try:
        yield
    except AminetError as error:
        raise InputError(_reworded(str(error))) from None


def _reworded(message: str) -> str:
    message = message.replace("--seed", "--random-state").replace("X, line", "X, row")
    return re.sub(r"--([a-z][a-z-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", message)


@dataclass(kw_only=True, eq=False, repr=False)
class AmiNetClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A calibrated multiple-instance network over a patient's findings.

    The parameters are the options of `python -m training.fit`, with `random_state` for `--seed`.
    None leaves an option at its default. Only `folds` differs: it is 0, so that `fit` trains once.
    Set it to 5 before the fit that is saved, and the version's report measures the model.

    It prints nothing, writes nothing until `save`, and leaves torch's global state as it was. Bad
    input raises an error that is both a `ValueError` and an `AminetError`, and names the column and
    the parameter that settles it. A missing column is an error, and so is a row that `/predict`
    would refuse. Unknown names are ignored, since they are the training table's own rare ones.

    If `y` has two values that are not yes and no, name the event with `positive`. Otherwise it is
    the second of `classes_`. For a long frame, `y` may have a label for each row, or for each
    record in the order of their first rows. Results line up with `y`.

    With `horizon_days`, `y` may be scikit-survival's: the event, then the time. In a numeric event,
    0 is censored, 1 is the event and the rest compete. Or `follow_up` names a column of `X`, and
    `y` is the status. A structured `y` cannot be stratified, so give `cross_val_score` a `KFold`.

    It passes scikit-learn's checks, with `threshold="risk=0.5"` and a quicker recipe.
    `check_array_api_input` does not apply, because cells are read as a table's are.

    Attributes:
        classes_: (class,) the values of `y`, in the order of `predict_proba`'s columns.
        threshold_: the risk from which `predict` gives the event. None for several classes.
        summary_: how the frame was read, as `fit --dry-run` prints it.
        warnings_: what `fit` would warn of, such as leakage or too few events.
    """

    positive: Any = None
    follow_up: str | None = None
    follow_up_unit: str | None = None
    competing: Any = None
    id: str | None = None
    encounter: str | None = None
    drop: Columns = None
    keep: Columns = None
    exclude: Sequence[str] | None = None
    drop_duplicates: bool = False
    join: bool = False
    fill_down: Columns = None
    date: str | None = None
    since: datetime.date | str | None = None
    until: datetime.date | str | None = None
    date_format: str | None = None
    timezone: str | None = None
    categorical: Columns = None
    numeric: Columns = None
    symptoms: Columns = None
    absent: Columns = None
    denials: str | None = None
    list_separator: str | None = None
    long: str | None = None
    value: str | None = None
    unit: str | None = None
    codes: Mapping[str, Mapping[Any, str]] | Sequence[str] | None = None
    missing: Any = None
    decimal: str | None = None
    units: Mapping[str, str] | None = None
    aliases: Mapping[str, str] | None = None
    threshold: str = "youden"
    subgroups: Columns = None
    most_findings: int | None = None
    later_from: datetime.date | str | None = None
    against: str | None = None
    source: str | None = None
    about: Mapping[str, str] | None = None
    target_name: str | None = None
    horizon_days: int | None = None
    recipe: str = "default"
    folds: int = 0
    folds_by: str | None = None
    steps: int | None = None
    device: str = "cpu"
    demo: bool = False
    fhir: Mapping[str, Sequence[str]] | None = None
    random_state: int | np.random.RandomState | None = 0

    @_in_python_terms()
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train, calibrate and choose the threshold.

        Training cannot weigh rows, so there is no `sample_weight`.

        Args:
            X: (row, column) a pandas or Polars frame, wide, with lists or long; or an array.
            y: (row,) the labels. For a long frame, one for each record will do instead, in the
                order of their first rows. Results then come by record too. With `horizon_days`,
                it may be scikit-survival's structured array of the event and the time.
            groups: (row,) each row's patient, whose rows are kept in one fold.
        """
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        y, label, times = split_outcome(y)
        frame = frame_of(X)
        names = frame.columns
        by_record, cells = self._gathers and len(y) != len(frame), text_of(y)
        rows = self._records_of(frame) if by_record else np.arange(len(frame))
        if len(frame) < 2 or len(y) != rows.max() + 1:
            raise InputError(f"X has {len(set(rows)):,} samples, and y has {len(y):,}.")
        # A label that was left in X is replaced, so it cannot become a finding.
        label = _column(frame, label) if label else f"label{'*' * ('label' in frame.columns)}"
        frame = frame.with_columns(cells.gather(rows).alias(label))
        if groups is not None:
            frame = self._with_groups(frame, text_of(groups), rows)
        if times is not None:
            frame = frame.with_columns(times.gather(rows).alias(_column(frame, times.name)))

        options = self._options(label, cells, times)
        cohort = read_cohort([frame], options)
        found = cautions(cohort)
        self._draft, _ = train(cohort, options, found, Progress())
        self._find_classes(y, cells, options)
        self._by_record, self.n_features_in_ = by_record, len(names)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns"):
            self.feature_names_in_ = np.array(names, object)
        self._reading = options.model_dump(include={"decimal", "date_format"})
        self.threshold_ = self._draft.manifest.threshold
        lines = [*summary(cohort, in_full=True), *(f"Warning: {each}" for each in found)]
        self.summary_ = _reworded("\n".join(lines))
        self.warnings_ = list(map(_reworded, found + own_warnings(self._draft.report)))
        return self

    def predict_proba(self, X: Any) -> Array:
        """(row, class): what `/predict` gives on the saved version, for each of `classes_`."""
        shares = self._shares(X)
        if self.threshold_ is not None:
            shares = np.hstack([1 - shares, shares])
        return shares[:, self._order]

    def predict(self, X: Any) -> Array:
        """(row,): the likeliest class or, as `flagged` is, the event from `threshold_` upwards."""
        shares, by_index = self._shares(X), self.classes_[np.argsort(self._order)]
        chosen = (
            shares.argmax(axis=1) if self.threshold_ is None else shares[:, 0] >= self.threshold_
        )
        return np.asarray(by_index[chosen.astype(int)])

    @property
    def unique_times_(self) -> Array:
        """(time,) the points of the survival curves, from 0 to the horizon, in the unit of `y`."""
        target = self._follow_up_target
        unit = self._draft.manifest.reading.follow_up_unit or "days"
        return in_unit(np.array([0, *target.risk_days]), unit, target.horizon_days)

    @available_if(lambda self: self.horizon_days is not None)  # type: ignore[untyped-decorator]
    def predict_survival_function(self, X: Any, return_array: bool = False) -> Array:
        """The chance of not having had the event, which is 1 less `risks`, as in scikit-survival.

        Returns:
            (row,) functions of time. With `return_array`, their values at `unique_times_`, as
            (row, time).
        """
        risks = map(self._follow_up_target.risks, self._shares(X)[:, 0].tolist())
        free = np.array([[1, *(1 - point["probability"] for point in row)] for row in risks])
        times = self.unique_times_
        return free if return_array else np.array([SurvivalCurve(times, row) for row in free])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or, with follow-up, the AUC at the horizon, weighted for censoring.

        `sample_weight` is (row,). A weight of 2 counts as that row twice, in the censoring too.
        """
        check_is_fitted(self)
        stored = self._draft.manifest.options
        if not stored.get("follow_up"):
            return float(super().score(X, y, sample_weight))
        y, _, times = split_outcome(y)
        own = {name: stored.get(name) for name in FOLLOW_UP_OPTIONS}
        frame = frame_of(X)
        if times is None:
            times = text_of(frame[_column(frame, stored["follow_up"])])
        outcomes = pl.DataFrame({"y": text_of(y), stored["follow_up"]: times, "row": range(len(y))})
        if self.date and _column(frame, self.date) in frame and len(frame) == len(y):
            outcomes = outcomes.with_columns(frame[_column(frame, self.date)])
            own |= {"date": self.date} | self._reading
        with _in_python_terms():
            options = CohortOptions.of(own | {"label": "y"})
            cohort, _ = read_labelled([outcomes], options.inheriting({"positive", "competing"}))
        counts = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        if counts.shape != (len(y),) or not (counts >= 0).all() or not 0 < counts.sum() < np.inf:
            raise InputError(f"`sample_weight` needs {len(y):,} weights of 0 or more, not all 0.")
        rows, labels = cohort.table.records["line"].to_numpy(), cohort.labels
        assert isinstance(labels, FollowUpLabels)
        weights = labels.follow_up.weights(labels.horizon_days, counts[rows])
        return Auc(self.predict_proba(X)[rows, 1], cohort.y)(weights)

    def explain(self, X: Any) -> Any:
        """A frame of X's library, with a row for each record and finding.

        `record` counts from 0. A record's contributions and its `baseline_logit` sum to the logit
        of its `target`, as in a response of `/predict`.
        """
        model, table, _ = self._read(X)
        bags = [model.encoder.bag(table.statements_of(row)) for row in range(len(table))]
        rows = [
            {
                "record": record,
                "finding": finding["name"],
                "state": finding["state"],
                "value": str(finding["value"]) if "value" in finding else None,
                "attention": finding["attention"],
                "contribution": finding["contribution"],
                "baseline_logit": prediction["baseline_logit"],
                "target": prediction["target"],
            }
            for record, prediction in enumerate(model.explain(bags))
            for finding in prediction["findings"]
        ]
        if is_pandas(X):
            return import_module("pandas").DataFrame(rows)
        return pl.DataFrame(rows, infer_schema_length=None)

    @_in_python_terms()
    def save(
        self, name: str, *, models_dir: str | PathLike[str] | None = None, promote: bool = False
    ) -> str:
        """Write a version that the service picks up, and return its id.

        A model's first version becomes active. A later one does so only with `promote`.
        """
        check_is_fitted(self)
        manifest, onnx, report = self._draft
        target = manifest.target.model_copy(update={"name": manifest.training.target_name or name})
        naming = {"name": name, **new_version(onnx + np.random.default_rng().bytes(8))}
        training = manifest.training.model_copy(update={"name": name})
        changes = naming | {"target": target, "training": training}
        report = report | {"model": report["model"] | naming | {"target": target.name}}
        draft = self._draft._replace(manifest=manifest.model_copy(update=changes), report=report)
        return draft.publish(
            ModelOptions.of({"models_dir": models_dir}).store, promote=promote
        ).name

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    @property
    def _gathers(self) -> bool:
        """Whether a record is made of several rows."""
        return bool(self.long or self.join)

    @property
    def _follow_up_target(self) -> FollowUpTarget:
        check_is_fitted(self)
        if not isinstance(target := self._draft.manifest.target, FollowUpTarget):
            raise AttributeError("A curve needs a fit with `follow_up`, or with a structured y.")
        return target

    def _options(self, label: str, cells: pl.Series, times: pl.Series | None) -> FitOptions:
        given = {key: value for key, value in self.get_params().items() if value is not None}
        seed = given.pop("random_state", None)
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**28)
        for key in given.keys() & {"positive", "competing", "missing"}:
            given[key] = text_of(np.atleast_1d(given[key])).to_list()
        values = cells.drop_nulls().unique().to_list()
        if times is not None:
            given["follow_up"] = times.name
        # R's status of 1 and 2, and a censoring flag, both have 1 for censored.
        is_numbered = all(
            text.yes_no(text.normalise(v)) is not None or v.isdecimal() for v in values
        )
        is_numbered &= not ({*values} == {"1", "2"} or is_censoring_flag(label))
        if times is not None and "positive" not in given and is_numbered:
            # As scikit-survival numbers them: 0 is censored, and each cause counts from 1.
            causes = sorted(filter(str.isdecimal, {*values} - {"0", "1"}))
            given = {"positive": ["1"], "competing": causes} | given
        is_yes_no = all(isinstance(each, bool) for each in map(meanings(values), values))
        if len(values) == 2 and not is_yes_no and not given.keys() & {"positive", "follow_up"}:
            # As in scikit-learn, the later class. The target's name then says which that was.
            event = max(values, key=lambda value: (text.number(value) or 0, value))
            given = {"positive": [event], "target_name": event} | given
        return FitOptions.of(given | {"label": label, "seed": seed})

    def _find_classes(self, y: Any, cells: pl.Series, options: FitOptions) -> None:
        missing, classes = (
            list(map(text.normalise, options.missing)),
            self._draft.manifest.target.classes,
        )
        known = np.array(
            [cell is not None and text.normalise(cell) not in missing for cell in cells]
        )
        labels = read_labels(
            cells.filter(known),
            where="y",
            positive=options.positive,
            classes=classes,
            inherited=False,
        )
        indices, first = np.unique(labels.values, return_index=True)
        values = np.asarray(y)[known][first[indices != UNLABELLED]]
        if options.follow_up or len(getattr(labels, "negative", ())) > 1 or options.positive[1:]:
            values = np.array([False, True])  # Several values of y stand for one class.
        self._order = np.argsort(values)
        self.classes_ = values[self._order]

    def _records_of(self, frame: pl.DataFrame) -> Array:
        """For each row of a long frame, the number of its record."""
        reader = TableReader(
            CohortOptions.of(
                {"id": self.id, "encounter": self.encounter, "fill_down": self.fill_down or []}
            )
        )
        ids = reader.read([frame]).records.select(pl.col("id", "encounter").str.to_lowercase())
        first = ids.with_row_index().select(pl.col("index").min().over("id", "encounter"))
        return np.asarray(np.unique(first["index"], return_inverse=True)[1])

    def _with_groups(self, frame: pl.DataFrame, groups: pl.Series, rows: Array) -> pl.DataFrame:
        if len(groups) not in (len(frame), rows.max() + 1):
            raise InputError(f"X has {len(frame):,} rows, and `groups` has {len(groups):,}.")
        patients = groups if len(groups) == len(frame) else groups.gather(rows)
        column = _column(frame, self.id or "patient_id")
        if self._gathers and column in frame and frame[column].n_unique() != patients.n_unique():
            raise InputError(f"With `long`, the patient is {column!r}. Leave `groups` out.")
        return frame.with_columns(patients.alias(column))

    @_in_python_terms()
    def _read(self, X: Any) -> tuple[Model, Table, Array]:
        """The model, the records, and their probabilities."""
        check_is_fitted(self)
        frame, (manifest, onnx, _) = frame_of(X), self._draft
        if not hasattr(X, "columns"):
            if frame.width != self.n_features_in_:
                raise InputError(
                    f"X has {frame.width} features, but AmiNetClassifier is expecting "
                    f"{self.n_features_in_} features as input."
                )
            frame.columns = list(getattr(self, "feature_names_in_", frame.columns))
        model, own = Model(Path(), manifest, onnx), for_scoring(manifest, {})
        reader = TableReader(
            CohortOptions.of(own | self._reading).inheriting(own), model=manifest.vocabulary
        )
        table = reader.read([frame])
        coverage = Coverage(manifest.vocabulary, reader.provenance, reader.options)
        if missing := coverage.missing_columns:
            raise InputError(f"X lacks {listed(missing)}. Fill with NaN what was not recorded.")
        encoded = table.encode(model.encoder)
        for row, refusal in (encoded.refusals | encoded.implausible(table)).items():
            raise InputError(f"{table.place(row)}: {refusal}")
        coverage.add(table, encoded)
        coverage.check_values()
        for warning in coverage.widespread():
            warnings.warn(warning, stacklevel=2)
        return model, table, model.predictor.probabilities(encoded.bags)

    def _shares(self, X: Any) -> Array:
        shares = self._read(X)[2]
        return (
            shares[self._records_of(frame_of(X))]
            if self._gathers and not self._by_record
            else shares
        )


class AmiNetSurvival(AmiNetClassifier):
    """For scikit-survival, whose scorers rank patients by `predict`. It needs `horizon_days`."""

    def predict(self, X: Any) -> Array:
        """(row,): the risk of the event within the horizon."""
        return self._shares(X)[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = tags.classifier_tags = None  # So no split tries to stratify `y`.
        return tags


def _column(frame: pl.DataFrame, name: str) -> str:
    """As the frame spells it, if it has that column."""
    return next(
        (column for column in frame.columns if text.normalise(column) == text.normalise(name)), name
    )
