"""Finds the files of a history in folders and archives, and tells their forms apart.

Give files, folders, or `.zip` and `.tar.gz` archives, in any mix of these forms. Links and archives
inside a folder are read too, and one that cannot be opened stops the command.

- Event tables, in any table format, with MEDS's columns `subject_id`, `time` and `code`. Optional:
  `numeric_value` (or `value`), `text_value`, `unit`, `description`.
- OMOP CDM 5.3 and 5.4, known by its tables' names, in any letter case, as files or folders of
  parts.
- FHIR R4, as bulk NDJSON, or a `.json` Bundle for each patient, read as the service reads it.

If your columns have other names, give them in the `--config`, under a file's name or a pattern. An
event with no time is left out. In a file with MEDS's `time` and `code` it is always true, if that
code mostly had no time in training. `--help config` has every key.

    [events."labs*.csv"]
    subject_id = "mrn"
    time = "taken"
    code = "loinc"
    numeric_value = "result"
    unit = "units"
    name = "test"
    system = "http://loinc.org"    # not a column: it lets FHIR find these codes
    date_format = "%d/%m/%Y %H:%M"

    [events."patients.csv"]        # a row for each patient
    subject_id = "mrn"
    birth = "born"
    death = "died"
    always = ["sex"]

An archive may hold 20 GiB and a million files, and a FHIR Bundle 256 MiB. A file is refused if over
5% of its times are unreadable. Events and unpacked archives go to a private folder in `TMPDIR`,
which needs room for them. The training findings and OMOP's `CONCEPT` must fit in memory.
"""

import filecmp
import gzip
import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import polars as pl

from aminet.drafts import temporary_folder
from aminet.errors import TableError, listed
from training.address import Address, Location
from training.options import CohortOptions
from training.sources import event_tables, meds, omop, omop_tables
from training.sources.atlas import Cohorts, is_cohort_table
from training.sources.feed import NAMES, Feed
from training.sources.fhir import Fhir
from training.sources.files import FORMATS, MAX_UNPACKED
from training.sources.source import File, Problems, Source, Window
from training.sources.times import TimeReader

MAX_FILES = 1_000_000
MOST_NAMED = 20
MAX_NESTING = 2  # Archives in archives. One can be made to hold itself.
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
_HIDDEN = (".", "__", "~$")
# Polars gives no errno: only the words of the system, or of its Parquet writer.
_NO_ROOM = re.compile(
    "No space left|quota exceeded|File too large|thrift: transport error", re.IGNORECASE
)
_DAMAGED = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    RuntimeError,
)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with temporary_folder() as folder:
            yield folder
    except (OSError, pl.exceptions.PolarsError) as error:
        if not _NO_ROOM.search(str(error)):
            raise
        raise TableError(
            f"{tempfile.gettempdir()} has no room for the history's temporary files. "
            "Set TMPDIR to a folder that has more."
        ) from None


def is_table(file: File) -> bool:
    return file.path.name.lower().removesuffix(".gz").endswith(FORMATS)


def files_in(folder: Path, name: str) -> list[File]:
    """At any depth, but for hidden ones. Links are followed, to each folder once. What cannot be
    opened may hold any patient's results, so it stops the reading."""
    files, seen = [], set()

    def unreadable(error: OSError) -> None:
        raise TableError(f"{error.filename}: {error.strerror}. Let it be read, or move it away.")

    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(folder for folder in folders if not folder.startswith(_HIDDEN))
        for path in (Path(parent, name) for name in names if not name.startswith(_HIDDEN)):
            file = File(path, f"{name}/{path.relative_to(folder).as_posix()}")
            if not path.exists():
                raise TableError(f"{file.name} is a link to no file. Mend it, or remove it.")
            if path.is_file():
                files.append(file)
    return sorted(files)


class Unpacker:
    """Finds the files under one path. Its archives share the limits on size."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._bytes = self._files = 0

    def files(self, given: File, nesting: int = 0) -> list[File]:
        if not given.path.exists():
            raise TableError(f"{given.name}: No such file or directory.")
        if given.path.is_dir():
            found = files_in(given.path, given.name)
        elif _is_archive(given):
            found, nesting = files_in(self._unpacked(given), given.name), nesting + 1
        else:
            return [given]
        archives = list(filter(_is_archive, found)) if nesting < MAX_NESTING else []
        loose = [file for file in found if file not in archives]
        return loose + [
            file for archive in archives for file in self._inner(archive, loose, nesting)
        ]

    def _inner(self, archive: File, loose: Collection[File], nesting: int) -> list[File]:
        """An archive often lies beside what was unpacked from it. That is read once."""
        files = self.files(archive, nesting)
        namesakes: dict[str, list[Path]] = {}
        for file in loose:
            namesakes.setdefault(file.path.name, []).append(file.path)
        return [
            file
            for file in files
            if not any(
                filecmp.cmp(file.path, other, shallow=False)
                for other in namesakes.get(file.path.name, ())
            )
        ]

    def _unpacked(self, file: File) -> Path:
        def check(sizes: Collection[int]) -> None:
            self._files, self._bytes = self._files + len(sizes), self._bytes + sum(sizes)
            if self._files > MAX_FILES or self._bytes > MAX_UNPACKED:
                raise TableError(
                    f"{file.name}: over 20 GiB or {MAX_FILES:,} files. Unpack it first."
                )

        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            if file.path.suffix.lower() == ".zip":
                with zipfile.ZipFile(file.path) as archive:
                    check([each.file_size for each in archive.infolist()])
                    archive.extractall(folder)
            else:
                with tarfile.open(file.path) as tar:
                    check([each.size for each in tar])
                    _check_end(tar)
                    tar.extractall(folder, filter="data")
        except _DAMAGED as error:
            raise TableError(
                f"{file.name}: damaged, or locked with a password ({error})."
            ) from None
        return folder


def _is_archive(file: File) -> bool:
    return file.path.name.lower().endswith(_ARCHIVES)


def _check_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a missing or broken header for the end. A whole tar has zeros there."""
    assert tar.fileobj
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it was cut short")
    tar.fileobj.read(2**20)  # Past the padding, gzip checks its sum.


_FHIR = re.compile(rb'"resourceType"\s*:')


def find_sources(
    paths: Sequence[Location],
    options: CohortOptions,
    scratch: Path,
    problems: Problems,
    knows: Callable[[str], bool],
    times: TimeReader,
    window: Window | None = None,
) -> tuple[list[Source], list[Location]]:
    """The forms among the paths, and the paths that hold no history.

    Of an event's several codes, one that `knows` accepts is chosen.
    """
    feed, fhir, cdm, own, metadata, cohorts, flat, unread = [], [], [], [], [], [], [], []
    at = [path.resolve() for path in options.at]
    for path, files in _files_of(paths, options, scratch, window).items():
        files = [f for f in files if not any(f.path.resolve().is_relative_to(each) for each in at)]
        strangers = []
        for file in files:
            if file.key in NAMES:
                feed.append(file)
            elif _is_fhir(file):
                fhir.append(file)
            elif not is_table(file):
                strangers.append(file)
            elif meds.is_metadata(file, options, event_tables.is_configured(file, options)):
                metadata.append(file)
            elif event_tables.is_configured(file, options):
                own.append(file)
            elif omop_tables.table_of(file, options):
                cdm.append(file)
            elif options.cohorts and is_cohort_table(file, options):
                cohorts.append(file)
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
    sources: list[Source] = []
    if own or metadata:
        sources.append(
            event_tables.EventTables(
                own, meds.Metadata(metadata, options), options, problems, times
            )
        )
    sources += [omop.Omop(cdm, options, problems, knows, times)] if cdm else []
    sources += [Feed(feed, options, times, window and window.as_of)] if feed else []
    sources += [Fhir(fhir, options, problems, knows, times)] if fhir else []
    sources += [Cohorts(cohorts, options, problems, times)] if options.cohorts and sources else []
    return sources, flat


def _files_of(
    paths: Sequence[Location], options: CohortOptions, scratch: Path, window: Window | None
) -> dict[Location, list[File]]:
    found: dict[Location, list[File]] = {
        path: Unpacker(scratch).files(File(path, str(path)))
        for path in paths
        if isinstance(path, Path)
    }
    files = list(chain(*found.values()))
    elsewhere = {key for key in options.events if any(event_tables.is_named(f, key) for f in files)}
    for address in (path for path in paths if isinstance(path, Address)):
        from training.sources.extract import extract  # Files are spared SQLAlchemy.

        # Another file may name a patient who has nothing recent in the database.
        own = window and window._replace(is_by_patient=window.is_by_patient and len(paths) == 1)
        found[address] = extract(address, options, scratch, own, elsewhere)
    return found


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


def source_names(sources: Sequence[Source], options: CohortOptions) -> dict[str, str]:
    """By file, what people call its source, whatever its date or number. FHIR's go by resource,
    and files that are named for each patient have no name."""
    names = {}
    for file in (f for source in sources if not isinstance(source, Fhir) for f in source.files):
        keys = (key for key in options.events if event_tables.is_named(file, key))
        stem = re.sub(r"\d[\d_.:T-]*(?=\.)|\d+", "*", file.path.name)
        names[file.name] = NAMES.get(file.key or "") or next(keys, stem)
    loose = set(names.values()).difference(options.events)
    return {f: n for f, n in names.items() if n not in loose or len(loose) <= MOST_NAMED}
