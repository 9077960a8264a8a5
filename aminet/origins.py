"""How a prediction came to be asked for, which decides where it counts."""

from enum import StrEnum


class Origin(StrEnum):
    """The log's column holds 8 characters."""

    API = "api"
    FHIR = "fhir"
    CDS = "cds"
    RUN = "run"  # By `training.run`, from a hospital's exports.
    INTERIM = "interim"  # A run's, between the study's own times. The API shows it as `run`.
    PAGE = "page"  # A trial, which counts nowhere.
    REPLAY = "replay"  # Past records, sent again.


# Their findings were chosen from a whole record, by what that version knew.
FROM_EHR = (Origin.FHIR, Origin.CDS)
OF_RUNS = (Origin.RUN, Origin.INTERIM)
WITH_CARDS = (Origin.CDS, Origin.PAGE)  # A trial's card takes feedback too.


def unreal_origins(*, replays_count: bool = False) -> list[Origin]:
    """Those that are about no patient of today's."""
    return [Origin.PAGE] if replays_count else [Origin.PAGE, Origin.REPLAY]
