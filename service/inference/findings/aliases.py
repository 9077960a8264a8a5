"""How other systems' words reach a model's findings: aliases, units, and which records count."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from service.inference.findings.vocabulary import Vocabulary
from service.parsing.text import fold, similar

ClinicalType = Literal["Condition", "Observation", "MedicationRequest", "MedicationStatement"]


def _unambiguous(aliases: dict[str, str]) -> dict[str, str]:
    meanings: dict[str, str] = {}
    for alias, name in aliases.items():
        if not (fold(alias) and fold(name)):
            raise ValueError("An alias and its finding must both have a name")
        if meanings.setdefault(fold(alias), fold(name)) != fold(name):
            raise ValueError(f"{alias!r} is given for two findings")
    for alias, name in aliases.items():
        if meanings.get(fold(name), fold(name)) != fold(name):
            raise ValueError(f"{alias!r} stands for {name!r}, which is an alias itself")
    return aliases


Aliases = Annotated[dict[str, str], AfterValidator(_unambiguous)]


class FhirPolicy(BaseModel):
    """Which resources are read, and the doubtful statuses that count as present."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    resources: list[ClinicalType] = list(get_args(ClinicalType))
    conditions: list[
        Literal["unconfirmed", "provisional", "differential", "inactive", "remission", "resolved"]
    ] = []
    observations: list[Literal["preliminary", "unknown"]] = []
    medications: list[Literal["completed", "stopped", "on-hold", "unknown"]] = []
    look_back_days: Annotated[int, Field(gt=0, le=100_000)] = 365  # For a table's results.


def stray_aliases(aliases: dict[str, str], vocabulary: Vocabulary) -> list[str]:
    """A sentence for each alias of something that is neither a finding nor a column left out."""
    findings = [finding.name for finding in vocabulary.findings]
    known = {fold(name) for name in (*findings, *vocabulary.unused)}
    return [
        f"The alias {alias!r} stands for {name!r}, which is no finding."
        + "".join(f" Did you mean {each!r}?" for each in similar(name, findings)[:1])
        for alias, name in aliases.items()
        if fold(name) not in known
    ]
