"""From a record's dated facts to one model's findings."""

from datetime import datetime

from aminet.fhir.identity import Record
from aminet.model.scorer import Model
from aminet.time import When
from service.ehr.charting.chart import Chart
from service.ehr.charting.history import HistoryChart
from service.ehr.charting.table import TableChart


def charted(record: Record, model: Model, now: datetime, as_of: When | None = None) -> Chart:
    """`record` as `model` reads it at `as_of` or, if the caller gave none, at `now`."""
    kind = HistoryChart if model.encoder.summariser else TableChart
    return kind(record, model, now, as_of)
