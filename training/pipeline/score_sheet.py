"""The rows that `training.score` writes.

`score` gives the same results as `/predict`, and logs nothing. A row that `/predict` would refuse
gets no risk, and `--unknown ignore` works as it does there. The output has a row for each record,
in order.

- `line`, the id, the encounter: which record it is.
- `target`, `probability`, `flagged`: as in the API. Several classes add a `probability_CLASS` each.
- `interval_low` and `interval_high`, or `differential`: how sure the result is. Classes are
  separated by `;`.
- `finding_1` to `finding_3`, with `contribution_N`: the findings that moved the score most.
- `warnings`: the API's warnings, and `missing_columns`.
- `unknown`: names that were not scored.
- `problem`: why the record has no score.
- `model`, `version`: what scored it.

The file is UTF-8 with a byte-order mark. Text that begins like a spreadsheet formula gets a leading
`'`.

`score` and `evaluate` stop at these faults of a table. `--drop` goes on without the column.

- A yes/no column, or that of a value which 95% of training patients had, is missing or wholly
  blank.
- Half of a column's cells, and at least 10, are none of the model's few categories.
- Most of a column's numbers, and at least 5, seem to be in another unit.

They reuse the table options from training, unless you give others. They do not reuse the sheet,
member, encoding, decimal mark, date format or period. `score` does not reuse `--exclude` either.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from typing import IO

import numpy as np
import polars as pl
from scipy import sparse

from aminet.arrays import Array
from aminet.errors import RefusalError
from aminet.findings.bags import Bags, Instance
from aminet.findings.encoder import Bag, Encoded, left_out
from aminet.findings.prediction import OnUnknown, UnknownFinding
from aminet.findings.vocabulary import Statement
from aminet.model import checks
from aminet.model.scorer import Model
from aminet.model.targets import Target
from training.cohort.coverage import Coverage
from training.cohort.history_findings import LEFT_OUT
from training.cohort.listed import has_meds_labels, meds_labels
from training.cohort.reader import Reader
from training.cohort.table import Table
from training.options import CohortOptions
from training.pipeline.patterns import incidence
from training.sources.files import TableSource
from training.sources.source import whole

LEADING = 3
BLOCK = 1024


def score_stream(
    model: Model,
    reader: Reader,
    paths: Sequence[TableSource],
    coverage: Coverage,
    unknown: OnUnknown,
) -> Iterator[pl.DataFrame]:
    """The rows for each part of the files, which is scored while the next is read."""

    zone = reader.options.timezone or "UTC"

    def scored(table: Table, for_all: list[str], is_record: bool) -> pl.DataFrame:
        coverage.add(table, encoded := table.encode(model.encoder))
        refusals = dict(encoded.refusals)
        if not is_record:
            refusals |= _doubtful(model, table, encoded) if unknown == "check" else {}
            refusals |= encoded.implausible(table)
        rows = score_rows(model, table, encoded._replace(refusals=refusals), for_all)
        if model.manifest.vocabulary.history:
            rows.insert_column(
                3, table.records["date"].dt.convert_time_zone(zone).alias("prediction_time")
            )
        if "truth" in table.records:
            rows = rows.with_columns(boolean_value=table.records["truth"])
        return rows

    waiting: deque[Future[pl.DataFrame]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for table in reader.stream(paths):
            if reader.provenance.headers:  # Lines of JSON show their columns only by the end.
                coverage.check_columns()
            for_all = ["missing_columns"] * bool(coverage.missing_columns)
            waiting.append(pool.submit(scored, table, for_all, reader.provenance.has_events))
            if len(waiting) > 1:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)
    coverage.check()


def score_rows(model: Model, table: Table, encoded: Encoded, for_all: list[str]) -> pl.DataFrame:
    """`for_all` are the codes of warnings that every row gets."""
    manifest = model.manifest
    problems = table.records["excluded"].to_list()
    for row, refusal in encoded.refusals.items():
        problems[row] = problems[row] or str(refusal)

    # onnxruntime releases the GIL, so warnings are worded while the network runs.
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        starts = range(0, max(len(table), 1), BLOCK)
        blocks = pool.map(partial(_answers, model, encoded, _shown(encoded)), starts)
        unknown, warnings = _remarks(model, table, encoded, for_all)
        results = pl.concat(blocks).with_columns(warnings=pl.Series(warnings, dtype=pl.String))
    problem = pl.Series("problem", problems, pl.String)
    return pl.concat(
        [
            table.records.select("line", "id", "encounter"),
            results.select(pl.when(problem.is_null()).then(pl.all()).name.keep()),
        ],
        how="horizontal",
    ).with_columns(
        pl.Series("unknown", unknown, pl.String),
        problem,
        model=pl.lit(manifest.name),
        version=pl.lit(manifest.version),
    )


def probability_columns(
    target: Target, shares: Array, flagged: Array | None
) -> dict[str, pl.Series]:
    return {
        "target": pl.Series(target.names).gather(shares.argmax(axis=1)),
        "probability": pl.Series(shares.max(axis=1)),
        "flagged": pl.Series([None] * len(shares) if target.classes else flagged, dtype=pl.Boolean),
        **{f"probability_{name}": pl.Series(shares[:, i]) for i, name in enumerate(target.classes)},
    }


def write_rows(rows: pl.DataFrame, file: IO[bytes], columns: Mapping[str, str | None]) -> None:
    """Append CSV, with the id and the encounter under the names that `columns` gives them."""
    named = {role: name for role in ("id", "encounter") if (name := columns.get(role))}
    rows = rows.rename({role: name for role, name in named.items() if name not in rows.columns})
    # A spreadsheet runs a cell that begins like this as a formula.
    rows = rows.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@＝＋－＠]|[\t\r])", "'$1"))
    # The byte-order mark tells a spreadsheet that this is UTF-8.
    rows.write_csv(file, include_header=not file.tell(), include_bom=not file.tell())


def _doubtful(model: Model, table: Table, encoded: Encoded) -> dict[int, RefusalError]:
    """By row. One with a name that may be misspelt is checked as a request is."""
    encoder, suspects = model.encoder, {}
    for number, reading in enumerate(encoded.readings):
        if reading and reading.unknown:
            (entry,) = encoder.unknown([(statement := table.statements[number], reading)])
            if any(checks.guesses(encoder, statement, entry)):
                suspects[number] = statement
    named, found = defaultdict[int, list[Statement]](list), dict[int, RefusalError]()
    for row, statement in table.rows_with(suspects):
        if row not in encoded.refusals:
            named[row].append(statement)
    waiting = iter(named)
    while rows := list(islice(waiting, BLOCK)):
        bags = [encoder.bag(table.statements_of(row), named[row]) for row in rows]
        refusals = zip(rows, model.doubts(bags, "give --unknown ignore"), strict=True)
        found |= {row: refusal for row, refusal in refusals if refusal}
    return found


def _answers(
    model: Model, encoded: Encoded, shown: tuple[pl.Series, Array], start: int
) -> pl.DataFrame:
    """Of a block of rows: the risks, how sure they are, and the findings that moved them most."""
    bags, target = encoded.bags[start : start + BLOCK], model.manifest.target
    scores, flagged, intervals = model.score(bags)
    columns = probability_columns(target, scores.probabilities, flagged)
    if target.classes:
        lists = map(target.differential, scores.probabilities.tolist())
        cells = [None if names is None else "; ".join(names) for names in lists]
        columns["differential"] = pl.Series(cells, dtype=pl.String)
    else:
        ends = np.full((len(bags), 2), np.nan) if intervals is None else intervals
        columns |= {"interval_low": pl.Series(ends[:, 0]), "interval_high": pl.Series(ends[:, 1])}
    (names, stated), rows = shown, np.arange(len(bags))
    sizes = np.pad(
        np.where(bags.mask, scores.contributions, np.nan),
        [(0, 0), (0, LEADING)],
        constant_values=np.nan,
    )
    for rank, slots in enumerate(np.argsort(-np.abs(sizes), axis=1, kind="stable").T[:LEADING], 1):
        columns[f"finding_{rank}"] = names.gather(stated[start + rows, slots])
        columns[f"contribution_{rank}"] = pl.Series(sizes[rows, slots].round(4))
    return pl.DataFrame(columns).fill_nan(None)


def _shown(encoded: Encoded) -> tuple[pl.Series, Array]:
    """Each statement in words, and by (row, slot) the index of its own, or of a null."""

    def words(instance: Instance) -> str:
        _, _, name, state, value = instance
        return {"present": name, "absent": f"{name}: absent"}.get(state) or f"{name}: {value}"

    names = [words(r.instance) if r and r.instance else None for r in encoded.readings]
    mask = np.pad(encoded.bags.mask, [(0, 0), (0, LEADING)])
    stated = np.full(mask.shape, len(names), np.int32)
    stated[mask] = encoded.in_bags
    return pl.Series([*names, None], dtype=pl.String), stated


def _remarks(
    model: Model, table: Table, encoded: Encoded, for_all: list[str]
) -> tuple[list[str | None], list[str | None]]:
    """Each record's unknown findings, and the warnings that the service would give it."""
    readings = encoded.readings
    unknown: list[list[UnknownFinding]] = [[] for _ in range(len(table))]
    strange = {
        number: UnknownFinding(name=table.statements[number][0], reason=reason, suggestions=[])
        for number, reading in enumerate(readings)
        if reading and (reason := reading.unknown) and reason != "not_used"
    }
    for row, entry in table.rows_with(strange):
        unknown[row].append(entry)

    instances = np.fromiter((r and r.instance for r in readings), object, len(readings))
    warner, sizes = model.warnings, encoded.bags.sizes
    starts = np.cumsum(sizes) - sizes

    unusable = _unusable(table, encoded)

    def worded(row: int) -> str | None:
        bag = instances[encoded.in_bags[starts[row] : starts[row] + sizes[row]]].tolist()
        cautions = [left_out(name, "") for name in unusable.get(row, ())]
        found = warner(Bag(bag, unknown[row], cautions))
        codes = [f"{w['code']}: {w['finding']}" if "finding" in w else w["code"] for w in found]
        return "; ".join(for_all + codes) or None

    # Wording is slow, and most records' warnings are alike. So each trait that a warning reads
    # gets a random number, and the first record with each sum of them stands for the rest.
    numbers: dict[Hashable, int] = {}
    traits = [
        numbers.setdefault(instance and warner.traits(instance), len(numbers))
        for instance in instances
    ]
    weights = np.random.default_rng(0).integers(2**64, size=len(numbers), dtype=np.uint64)
    running = np.r_[np.uint64(0), np.cumsum(weights[np.array(traits, int)[encoded.in_bags]])]
    sums = (running[starts + sizes] - running[starts]).tolist()
    is_paired = _has_pair(encoded.bags, warner.never_together, model.manifest.vocabulary.size)
    first_like: dict[Hashable, int] = {}
    stand_ins = [
        row if paired else first_like.setdefault((own, len(unknown[row]), unusable.get(row)), row)
        for row, (own, paired) in enumerate(zip(sums, is_paired.tolist(), strict=True))
    ]
    warnings = list(map(cache(worded), stand_ins))
    return ["; ".join(entry["name"] for entry in row) or None for row in unknown], warnings


def _unusable(table: Table, encoded: Encoded) -> dict[int, tuple[str, ...]]:
    """By row, the findings of which a result could not be used."""
    found = defaultdict[int, list[str]](list)
    if LEFT_OUT in table.records:
        lists = table.records.select(LEFT_OUT).with_row_index().drop_nulls()
        found.update((row, [each["name"] for each in own]) for row, own in lists.iter_rows())
    readings = enumerate(encoded.readings)
    names = {at: r.impossible[0] for at, r in readings if r and r.impossible}
    for row, name in table.rows_with(names):
        found[row].append(name)
    return {row: tuple(names) for row, names in found.items()}


def _has_pair(bags: Bags, pairs: Mapping[int, list[int]], tokens: int) -> Array:
    paired = sparse.lil_array((tokens, tokens), dtype=np.int32)
    for token, others in pairs.items():
        paired[token, others] = 1
    has = incidence(bags.tokens, tokens)
    return np.asarray((has @ paired.tocsr() * has).sum(axis=1) > 0)


def write_predictions(
    parts: Sequence[pl.DataFrame], file: IO[bytes], options: CohortOptions
) -> list[str]:
    """Write `score_rows`'s rows, with their `prediction_time`, as Parquet. Returns warnings."""
    rows, warnings = pl.concat(parts), []
    labels = meds_labels(options) if has_meds_labels(options) else None
    labels = rows.get_column("boolean_value", default=labels)
    if labels is None or len(labels) != len(rows):
        labels = pl.repeat(None, len(rows), dtype=pl.Boolean, eager=True)
        warnings.append("meds-evaluation needs each row's boolean_value. Give it in --at.")
    ids = rows.select(whole(pl.col("id"))).to_series()
    numbers = ids.cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).equals(ids):
        ids = numbers
    else:
        warnings.append("MEDS's subject_id is a whole number. These are not, and stay text.")
    # An empty probability would stop meds-evaluation.
    if len(unscored := rows.filter(pl.col("probability").is_null())):
        warnings.append(
            f"{len(unscored):,} records have no score, and are not in the file. --out FILE.csv "
            f"says why for each. The first: {unscored['problem'][0]}"
        )
    rows.select(
        subject_id=ids,
        prediction_time=pl.col("prediction_time").dt.replace_time_zone(None),
        boolean_value=labels,
        predicted_boolean_value="flagged",
        predicted_boolean_probability=pl.col("probability").cast(pl.Float64),
    ).drop_nulls("predicted_boolean_probability").write_parquet(file)
    return warnings
