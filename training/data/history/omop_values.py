"""What a row of OMOP says of its concept: a result, a denial, or which history is meant."""

import polars as pl

from service.ehr.reading.codes import ASSERTIONS
from service.parsing.answers import answer_in, is_unsure
from service.parsing.text import fold
from training.data.io.cells import each

# History of event, of clinical finding and of procedure, and two of family history.
_HISTORIES = ["1340204", "4214956", "4215685", "4167217", "4210989"]
_THEIR_KIN = r"(?i)\bhistory\b|^allerg|^h/o\b|^fh\b"
_EVENT_DOMAINS = ["Condition", "Procedure", "Drug", "Device"]
_ASSERTIONS = [f"{system}|{code}" for system, code in ASSERTIONS]


def answers_in(cells: pl.Series) -> pl.Series:
    return each(cells, answer_in, pl.Boolean)


def stated(
    rows: pl.DataFrame, own: pl.DataFrame, value: pl.DataFrame, status: pl.DataFrame
) -> pl.DataFrame:
    """Each row's `id`, `code`, `name`, `number`, `text` and `answer`.

    Args:
        rows: Of a clinical table.
        own, value, status: Each row's concept, its value's, and its status's or qualifier's.
    """
    by_code, by_name = answers_in(value["code"]), answers_in(value["name"])
    # Only a standard code is known by itself to say yes or no. Any other says so by its name.
    coded = value["name"].zip_with(by_code.is_null() & by_name.is_not_null(), value["code"])
    as_sent = rows["value_source_value"]
    text = pl.select(
        pl.coalesce(
            pl.when(answers_in(status["name"]).not_()).then(status["name"]),
            coded,
            rows["value_as_string"],
            pl.when(answers_in(as_sent).is_not_null()).then(as_sent),
        )
    ).to_series()
    is_denied = answers_in(text).not_().fill_null(False)
    number = rows["value_as_number"].cast(pl.Float64, strict=False)
    plain = own.select(
        "id",
        "code",
        "name",
        number=number,
        # Beside a number, a value such as "High" only comments on it.
        text=pl.when(number.is_null() | is_denied).then(text),
        answer=pl.when(text == coded).then(value["name"]),
    )

    is_unanswered = each(
        value["name"], lambda name: bool(name) and is_unsure(fold(name)), pl.Boolean
    )
    names_event = value["id"].is_not_null() & by_code.is_null() & by_name.is_null() & ~is_unanswered
    is_event = value["domain"].cast(pl.String).is_in(_EVENT_DOMAINS)
    is_kin = own["name"].str.contains(_THEIR_KIN) & is_event.fill_null(True)
    is_history = (names_event & (own["id"].is_in(_HISTORIES) | is_kin)).fill_null(False)
    is_history |= (own["id"].is_in(_HISTORIES) & text.is_null()).fill_null(False)
    # As in FHIR, "Symptom: cough" is the cough itself.
    is_assertion = (names_event & own["code"].is_in(_ASSERTIONS)).fill_null(False)
    both = own["id"] + "/" + value["id"].fill_null("0")
    which = value["name"].fill_null(value["code"]).fill_null("unspecified")
    words = own["name"].fill_null(own["code"]) + ": " + which
    is_plain = pl.lit(~(is_history | is_assertion))
    of_history = {"id": both, "code": "omop|" + both, "name": words}
    return plain.with_columns(
        *(
            pl.when(is_history).then(cells).when(is_assertion).then(value[n]).otherwise(n).alias(n)
            for n, cells in of_history.items()
        ),
        number=pl.when(is_plain).then("number"),
        text=pl.when(is_plain | is_denied).then("text"),
        answer=pl.when(is_plain).then("answer"),
    )
