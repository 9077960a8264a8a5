"""A new version of a model, with the same network and more aliases."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from aminet.errors import AminetError
from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import Aliases, FhirPolicy, Finding, Vocabulary, stray_aliases
from aminet.model.manifest import Manifest, new_version
from aminet.options import read_toml
from aminet.text import normalise
from aminet.units import same_unit


class Mapping(BaseModel):
    """The tables of a training config that need no retraining."""

    model_config = ConfigDict(extra="forbid")

    aliases: Aliases = {}
    units: dict[str, str] = {}
    fhir: FhirPolicy | None = None


def read_mapping(path: Path) -> Mapping:
    mapping = _checked(read_toml(path), str(path))
    if mapping == Mapping():
        raise AminetError(f"{path}: it gives nothing under [aliases], [units] or [fhir].")
    return mapping


def _checked(tables: object, where: str) -> Mapping:
    try:
        return Mapping.model_validate(tables)
    except ValidationError as error:
        fault = error.errors()[0]
        place, message = ".".join(map(str, fault["loc"])), fault["msg"]
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            message = "The file holds only the tables [aliases], [units] and [fhir]"
        elif fault["type"] == "string_type":
            message = 'Write "other name" = "finding", or "finding" = "unit", with the quotes'
        raise AminetError(f"{where}: {place}: {message.removeprefix('Value error, ')}.") from None


def remapped(manifest: Manifest, mapping: Mapping) -> Manifest:
    vocabulary = manifest.vocabulary
    findings = {normalise(finding.name) for finding in vocabulary.findings}
    faults = stray_aliases(mapping.aliases, vocabulary) + [
        f"{alias!r} is a finding of its own, so it cannot stand for {name!r}."
        for alias, name in mapping.aliases.items()
        if normalise(alias) in findings - {normalise(name)}
    ]
    if faults:
        raise AminetError(" ".join(faults[:10]))
    replaced = set(map(normalise, mapping.aliases))
    aliases = {a: name for a, name in vocabulary.aliases.items() if normalise(a) not in replaced}
    aliases = _checked({"aliases": aliases | mapping.aliases}, manifest.name).aliases
    vocabulary = vocabulary.model_copy(update={"aliases": aliases})
    given = _units(mapping.units, vocabulary)
    with_units = [
        finding.model_copy(update={"unit": given[finding.name]})
        if finding.name in given
        else finding
        for finding in vocabulary.findings
    ]
    vocabulary = vocabulary.model_copy(update={"findings": with_units})
    before = manifest.reading
    reading = before.model_copy(
        update={
            "aliases": aliases,
            "units": before.units | given,
            "fhir": mapping.fhir or before.fhir,
        }
    )
    changed = manifest.model_copy(
        update={"vocabulary": vocabulary, "reading": reading, "parent": manifest.version}
    )
    if (vocabulary, reading) == (manifest.vocabulary, before):
        raise AminetError(f"{manifest.name}@{manifest.version} has all of this already.")
    return changed.model_copy(update=new_version(changed.model_dump_json().encode()))


def _units(wanted: dict[str, str], vocabulary: Vocabulary) -> dict[str, str]:
    """By finding, for those that had none. The network learned its numbers in one unit."""
    encoder, given = Encoder(vocabulary), {}
    for name, unit in wanted.items():
        finding: Finding | None = encoder.finding(name)
        if finding is None or finding.kind != "number":
            raise AminetError(f"[units]: {name!r} is not a number that the model knows.")
        if not unit.strip():
            raise AminetError(f"[units]: the unit of {name!r} is empty.")
        if finding.unit is None:
            given[finding.name] = unit
        elif not same_unit(unit, finding.unit):
            raise AminetError(f"[units]: {name!r} was trained in {finding.unit}. Retrain instead.")
    return given
