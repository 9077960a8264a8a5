"""Finds the files of a history in folders and archives, and tells their forms apart."""

import gzip
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from aminet.errors import TableError, listed
from training.options import CohortOptions
from training.sources import event_tables, meds, omop, omop_tables
from training.sources.fhir import Fhir
from training.sources.folders import Unpacker, is_table
from training.sources.source import File, Form, Problems
from training.sources.times import TimeReader

_FHIR = re.compile(rb'"resourceType"\s*:')


def find_forms(
    paths: Sequence[Path],
    options: CohortOptions,
    scratch: Path,
    problems: Problems,
    knows: Callable[[str], bool],
    times: TimeReader,
) -> tuple[list[Form], list[Path]]:
    """The forms among the paths, and the paths that hold no history.

    Of an event's several codes, one that `knows` accepts is chosen.
    """
    fhir, cdm, own, metadata, flat, unread = [], [], [], [], [], []
    at = [path.resolve() for path in options.at]
    for path in paths:
        files = Unpacker(scratch).files(File(path, str(path)))
        files = [f for f in files if not any(f.path.resolve().is_relative_to(each) for each in at)]
        strangers = []
        for file in files:
            if _is_fhir(file):
                fhir.append(file)
            elif not is_table(file):
                strangers.append(file)
            elif meds.is_metadata(file, options, event_tables.is_configured(file, options)):
                metadata.append(file)
            elif event_tables.is_configured(file, options):
                own.append(file)
            elif omop_tables.table_of(file, options):
                cdm.append(file)
            elif omop_tables.is_unused(file):
                strangers.append(file)
            else:
                (own if event_tables.is_meds(file, options) else strangers).append(file)
        if len(strangers) < len(files):
            unread += [f.name for f in strangers if not f.name.endswith(meds.DESCRIPTION)]
        else:
            flat.append(path)
    if unread:
        problems.remarks.append(
            f"{len(unread):,} files are no event tables, and were left out: {listed(unread, 12)}. "
            'To read a table of events, name its columns under [events."FILE"] in the config.'
        )
    forms: list[Form] = []
    if own or metadata:
        forms.append(
            event_tables.EventTables(
                own, meds.Metadata(metadata, options), options, problems, times
            )
        )
    forms += [omop.Omop(cdm, options, problems, knows, times)] if cdm else []
    forms += [Fhir(fhir, options, problems, knows, times)] if fhir else []
    return forms, flat


def _is_fhir(file: File) -> bool:
    name = file.path.name.lower()
    if not name.removesuffix(".gz").endswith((".json", ".ndjson", ".jsonl")):
        return False
    try:
        with gzip.open(file.path) if name.endswith(".gz") else file.path.open("rb") as stream:
            # Sorted keys put a Bundle's own type last, but its first entry has one too.
            return bool(_FHIR.search(stream.read(2**20)))
    except (OSError, EOFError, zlib.error) as error:
        raise TableError(f"{file.name}: damaged, or not what its ending says ({error}).") from None
