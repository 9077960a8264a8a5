"""Labels that say who was censored, in which 1 is the opposite of the event."""

import re

from service.parsing.errors import TableError
from service.parsing.text import fold
from training.data.labels import Labels, meanings
from training.data.options import CohortOptions

# CDISC's CNSR is 0 for the event, and a positive number for each reason for censoring.
_SURE = re.compile(r".*cnsr.*|(is|was|right|os|[dpre]fs)?[ .]?censored( flag)?")
# Cohorts use these both ways round.
_UNSURE = re.compile(r"\bcens(or|ored|oring|orship|ure)?\b")


def is_censoring_flag(name: str) -> bool:
    return bool(_SURE.fullmatch(fold(name)))


def check_censoring_flag(labels: Labels, options: CohortOptions, where: str) -> list[str]:
    """Stop where the label's 1 may wrongly be the event, unless the user has said which is."""
    name = options.label or ""
    is_sure = is_censoring_flag(name)
    if options.positive:
        is_reversed = is_sure and True in map(meanings(options.positive), options.positive)
        return [
            f"{name!r} is named as a censoring flag, but its 1 was given as the event. "
            "If 0 is the event, use --positive 0."
        ] * is_reversed
    if not labels.classes and (is_sure or _UNSURE.search(fold(name))):
        means = "means censored, as in CDISC's CNSR" if is_sure else "may mean censored"
        raise TableError(
            f"{where}: by its name, 1 {means}. If so, name the event with --positive 0. If 1 is "
            "the event, say --positive 1."
        )
    return []
