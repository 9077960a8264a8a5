"""What a worklist shows of a patient: their name, and where they lie."""

from collections.abc import Mapping
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError


class _Name(BaseModel):
    use: str = ""
    text: str = ""
    family: str = ""
    given: list[str] = []


class Place(BaseModel):
    """A Location, or an Encounter's reference to one."""

    name: str = Field("", validation_alias=AliasChoices("name", AliasPath("location", "display")))
    reference: str = Field("", validation_alias=AliasPath("location", "reference"))
    kind: str = Field("", validation_alias=AliasPath("physicalType", "coding", 0, "code"))
    status: str = "active"
    end: str = Field("", validation_alias=AliasPath("period", "end"))


class _Resource(BaseModel):
    name: list[_Name] = []
    location: list[Place] = []


def shown_in(resource: Any, locations: Mapping[str, Place]) -> dict[str, str | None]:
    """A Patient's `name`, or an Encounter's `ward` and `bed`. `locations` are by their id."""
    try:
        read = _Resource.model_validate(resource)
    except ValidationError:  # A risk does not depend on these.
        return {}
    if names := [name for name in read.name if name.use not in ("old", "maiden")]:
        name = min(names, key=lambda name: name.use not in ("official", "usual"))
        return {"name": name.text or " ".join([*name.given, name.family]).strip() or None}
    by_kind: dict[str, str] = {}
    taken = (place for place in read.location if place.status not in ("planned", "reserved"))
    for place in sorted(taken, key=lambda p: p.status == "active" and not p.end):
        known = locations.get(place.reference.rpartition("/")[2].removeprefix("urn:uuid:"), place)
        by_kind[place.kind or known.kind] = place.name or known.name
    ward, bed = by_kind.get("wa") or by_kind.get(""), by_kind.get("bd") or by_kind.get("ro")
    return {"ward": ward or None, "bed": bed or None} if by_kind else {}
