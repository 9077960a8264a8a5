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
    """Stop where the label's 1 would wrongly be the event, and give a warning where it may be."""
    name = options.label or ""
    is_sure = is_censoring_flag(name)
    if options.positive:
        is_reversed = is_sure and True in map(meanings(options.positive), options.positive)
        return [
            f"{name!r} is named as a censoring flag, but its 1 was given as the event. "
            "If 0 is the event, use --positive 0."
        ] * is_reversed
    choice = "If so, name the event with --positive 0. If 1 is the event, say --positive 1."
    if is_sure and options.follow_up:
        raise TableError(f"{where}: by its name, 1 means censored, as in CDISC's CNSR. {choice}")
    if not labels.classes and (is_sure or _UNSURE.search(fold(name))):
        return [f"In {name!r}, 1 was read as the event, but it may mean censored. {choice}"]
    return []
