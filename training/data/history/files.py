"""Finds the files of a history in folders and archives, and tells their forms apart."""

import gzip
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from service.parsing.errors import TableError, listed
from training.data.history import omop, omop_tables, tables
from training.data.history.fhir import Fhir
from training.data.history.form import File, Form, Problems
from training.data.io.files import FORMATS, MAX_UNPACKED
from training.data.options import CohortOptions

MAX_FILES = 1_000_000
_TAR = (".tar", ".tar.gz", ".tgz")
_FHIR = re.compile(rb'"resourceType"\s*:')


def find_forms(
    paths: Sequence[Path],
    options: CohortOptions,
    scratch: Path,
    problems: Problems,
    knows: Callable[[str], bool],
) -> tuple[list[Form], list[Path]]:
    """The forms among the paths, and the paths that hold no history.

    Of an event's several codes, one that `knows` accepts is chosen.
    """
    fhir, cdm, own, flat, others = [], [], [], [], []
    for number, path in enumerate(paths):
        files = list(_files(path, scratch / f"archive-{number}"))
        files = [f for f in files if not (options.at and f.path.resolve() == options.at.resolve())]
        strangers = []
        for file in files:
            if _is_fhir(file):
                fhir.append(file)
            elif not _is_table(file):
                strangers.append(file)
            elif tables.is_configured(file, options):
                own.append(file)
            elif omop_tables.table_of(file, options):
                cdm.append(file)
            elif omop_tables.is_unused(file):
                strangers.append(file)
            else:
                (own if tables.is_meds(file, options) else strangers).append(file)
        if len(strangers) < len(files):
            others += [file.name for file in strangers if _is_table(file)]
        else:
            flat.append(path)
    if unread := [name for name in others if "/metadata/" not in name]:  # MEDS's own.
        how = ' (to use one, name its columns under [events."FILE"])'
        problems.add(f"files are no event tables: {listed(unread)}{how}", unread[0], len(unread))
    forms: list[Form] = [tables.EventTables(own, options, problems)] if own else []
    forms += [omop.Omop(cdm, options, problems, knows)] if cdm else []
    forms += [Fhir(fhir, options, problems, knows)] if fhir else []
    return forms, flat


def _files(path: Path, scratch: Path) -> Iterator[File]:
    if not path.exists():
        raise TableError(f"{path}: No such file or directory.")
    if path.is_dir():
        inside, form = path, f"{path}/{{}}"
    elif path.name.lower().endswith((".zip", *_TAR)):
        inside, form = _unpacked(path, scratch), f"{path}/{{}}"
    else:
        yield File(path, str(path))
        return
    for file in sorted(inside.rglob("*")):
        name = file.relative_to(inside)
        if file.is_file() and not any(part.startswith((".", "__", "~$")) for part in name.parts):
            yield File(file, form.replace("{}", name.as_posix()))


def _unpacked(path: Path, folder: Path) -> Path:
    def check(sizes: Collection[int]) -> None:
        if len(sizes) > MAX_FILES or sum(sizes) > MAX_UNPACKED:
            raise TableError(f"{path}: over 20 GiB or {MAX_FILES:,} files. Unpack it first.")

    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                check([each.file_size for each in archive.infolist()])
                archive.extractall(folder)
        else:
            with tarfile.open(path) as tar:
                check([each.size for each in tar])
                tar.extractall(folder, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise TableError(f"{path}: damaged, or locked with a password ({error}).") from None
    return folder


def _is_table(file: File) -> bool:
    return file.path.name.lower().removesuffix(".gz").endswith(FORMATS)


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
