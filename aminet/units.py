"""Units as people and programs spell them: whether two are one, and a number from one to another.

Two units convert when they have the same kinds above the line and the same below it. Nothing
cancels, so `mmol/mol` is no percentage. A word that is not listed here matches only itself.
"""

import math
import re
import threading
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from typing import Any, NamedTuple

from aminet.text import normalise, number, quantity, tidy

MAX_UNIT = 100  # Characters. A longer one matches only its exact copy.

_PREFIXES = ("f", "p", "n", "u", "m", "c", "d", "", "k")
_METRIC = ["g", "L", "m", "s", "mol", "eq", "osm", "kat", "U", "[IU]", "Pa", "bar", "cal", "J"]
_METRIC += ["V", "Hz", "Gy", "Bq"]
# The library takes these for moles or for 1, but how much they are depends on the substance.
_OWN_KIND = ("eq", "osm", "[IU]")
# UCUM's code, then what analysts type.
_SPELLINGS = {
    "a": "y yr yrs year years",
    "mo": "month months",
    "wk": "wks week weeks",
    "d": "day days",
    "h": "hr hrs hour hours",
    "min": "mins minute minutes",
    "s": "sec secs second seconds",
    "ms": "msec",
    "Cel": "°c c degc celsius",
    "[degF]": "°f f fahrenheit",
    "K": "kelvin",
    "mm[Hg]": "torr",
    "cm[H2O]": "",
    "[lb_av]": "lb lbs pound pounds",
    "[oz_av]": "oz",
    "[in_i]": "in inch inches",
    "[ft_i]": "ft feet",
    "g": "gm gram grams",
    "kg": "kgs kilogram kilograms",
    "ug": "mcg",
    "umol": "mcmol",
    "L": "liter litre",
    "mL": "cc",
    "uL": "mcl cumm",
    "U": "unit units",
    "%": "% percent pct",
}
_CODES = {prefix + atom: (prefix, atom) for atom in _METRIC for prefix in _PREFIXES}
_CODES |= {code: ("", code) for code in _SPELLINGS if code not in _CODES and code != "%"}
# But for their case these are listed codes: amperes, siemens, and a calorie of either size.
_LOOKALIKES = ("A", "pA", "mS", "uS", "nS", "Cal", "CAL")
_TEMPERATURES = ("Cel", "[degF]", "K")
_COUNTED = r"beats?|breaths?|cells?|copies|score|points?|ratio|inr"
_NOTES = {"hb": "beat", "point": "score", "count": "", "cre": "creat", "creatinine": "creat"}
# In order, each from a way of writing to UCUM's.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?i)(?:^| )per ", "/"),
        (r"(?i)^deg(?:rees?)? ?(?=[cf])", ""),
        (r"(?i)(?<=\bsq) | (?=hg|h2o|[/.(){^])|(?<=[/.(°^\d]) |(?<=deg) ", ""),
        (r"(?i)/?[{(]?(?:1[.,]73|173\.10[*^]-2)[_. *]?m[\^*]{0,2}2[})]?", "/BSA"),
        (r"(?i)\{24[_ ]?(?:h|hrs?|hours?)\}", "24h"),
        (r"(?i)^[x×*] ?(?=10)", ""),
        (r"(?i)(?<![\d.])10(?:\*\*|[*^e])(?=[-+]?\d)", "10^"),
        (r"^10(3|6|9|12)(?=/)", r"10^\1"),  # A superscript that was flattened.
        (r"(?i)^(?:k|thou|thousand)(?=/(?:ul|mcl|mm3|cumm)$)", "10^3"),
        (r"(?i)^(?:m|mil|mill|million)(?=/(?:ul|mcl|mm3|cumm)$)", "10^6"),
        (r"^G/L$", "G/l"),  # Giga in a blood count, or grams in capitals: it matches only itself.
        (r"^T(?=/[lL]$)", "10^12"),  # Tera, in blood counts.
        (r"(?i)\[Cal\]", "kcal"),  # The Calorie of food labels.
        (r"^([munp])M$", r"\1mol/L"),
        (r"(?i)(g|gm) ?%$", r"\1/dL"),
        (r"(?i) ?\(?(FEU|DDU)\)?$", r"{\1}"),
        (r"(?i)^bpm$", "/min"),
        (r"^#", ""),
        (rf"(?i)(?<![a-z{{_])({_COUNTED})(?=/|$)", r"{\1}"),
    )
]
_NOTE = re.compile(r"\{([^{}]*)\}")
_AMOUNT = re.compile(r"(?<![A-Za-z\d])\d")  # Not the digit of a name, as in HbA1c.
_TERM = re.compile(
    r"(?P<over>[/.·*]?)(?:10\^(?P<tens>[-+]?\d\d?)(?!\d)|(?P<factor>[1-9]\d{0,5}(?:\.\d+)?)(?!\d))?"
    r"(?:(?P<word>(?:[hH]2[oO]|[^\d/.·*^()+-])+)\^?(?P<power>-?[1-4])?)?(?=[/.·*]|$)"
)
_LOADING = threading.Lock()


def _plain(word: str) -> str:
    return re.sub(r"[\[\]_ ]", "", word.casefold())


_BY_SPELLING = {_plain(code): code for code in _CODES} | {
    spelling: code for code, others in _SPELLINGS.items() for spelling in others.split()
}


class _Unit(NamedTuple):
    terms: tuple[tuple[str, int], ...]  # Each a code, or a word of its own, with its power.
    factor: float = 1
    notes: frozenset[str] = frozenset()  # UCUM's annotations, such as {FEU}.


def same_unit(one: str | None, other: str | None) -> bool:
    """Whether they differ only in spelling. None is the unit of a pure number."""
    first, second = _read(one), _read(other)
    return (
        first.terms == second.terms
        and math.isclose(first.factor, second.factor)
        and _notes_agree(first, second)
    )


def is_known(unit: str) -> bool:
    """Whether it is made only of the units that are listed here."""
    terms = _read(unit).terms
    return bool(terms) and not any(code.startswith("?") for code, _ in terms)


def is_time(unit: str) -> bool:
    return _read(unit).terms in [((code, 1),) for code in ("a", "mo", "wk", "d", "h", "min", "s")]


def convert(value: float, unit: str | None, to: str | None) -> float | None:
    """The value in the unit `to`, or None if the two differ in more than spelling and scale."""
    if same_unit(unit, to):
        return value
    theirs, ours = _read(unit), _read(to)
    if not (theirs.terms and ours.terms and _notes_agree(theirs, ours)):
        return None
    if (start := _temperature(theirs)) and (end := _temperature(ours)):
        with _LOADING:
            degrees = _registry().Quantity(value, _registry().from_ucum(start).units)
            converted = round(degrees.to(_registry().from_ucum(end).units).magnitude, 10)
    else:
        (kinds, size), (our_kinds, our_size) = _measure(theirs), _measure(ours)
        if kinds != our_kinds or not (0 < size < math.inf and 0 < our_size < math.inf):
            return None
        converted = value * (size / our_size)
    return float(f"{converted:.12g}") if math.isfinite(converted) else None


def number_in(written: str, unit: str | None) -> float | None:
    """A number in `unit`, from a bare one or one with any unit that converts, such as "101 F"."""
    normalised = normalise(written)
    if (bare := number(normalised, normalise(unit or ""))) is not None or not unit:
        return bare
    if (parsed := quantity(normalised)) is None:
        return None
    value, own = parsed
    # As it was written, since a unit's case matters.
    cased = tidy(written).removesuffix(".")[-len(own) :]
    return convert(value, cased if normalise(cased) == own else own, unit)


def _notes_agree(one: _Unit, other: _Unit) -> bool:
    """`{beats}/min` is `/min`, but is not `{breaths}/min`."""
    return one.notes <= other.notes or other.notes <= one.notes


def _temperature(unit: _Unit) -> str | None:
    return next((code for code in _TEMPERATURES if unit[:2] == (((code, 1),), 1)), None)


def _read(unit: str | None) -> _Unit:
    return _parse(unit or "") if len(unit or "") <= MAX_UNIT else _Unit(((f"?{unit}", 1),))


@lru_cache(1024)
def _parse(written: str) -> _Unit:
    text = re.sub("(?<=10)(?=[⁻⁰¹²³⁴-⁹])", "^", written.replace("º", "°"))
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    text = text.translate(str.maketrans("μ−", "u-"))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    notes = (
        re.sub(r"[\W_]", "", each.casefold()).removesuffix("s") for each in _NOTE.findall(text)
    )
    noted = frozenset(filter(None, (_NOTES.get(note, note) for note in notes)))
    # One that is divided by, or holds a number, changes what is measured: it stays as a word.
    text = re.sub(r"(?<=/)\{([^{}]*)\}", r"\1", text)
    text = _NOTE.sub(lambda note: note[0] if _AMOUNT.search(note[0]) else "", text).strip()
    text = re.sub(r"/\(([^()/]*)\)", lambda group: "/" + group[1].replace(".", "/"), text)
    terms, factor, place = [], 1.0, 0
    while place < len(text):
        term = _TERM.match(text, place)
        if term is None or term.end() == place:
            return _Unit(((f"?{text.replace(' ', '')}", 1),), notes=noted)
        place, sign = term.end(), -1 if term["over"] == "/" else 1
        factor *= (float(term["factor"] or 1) * 10.0 ** int(term["tens"] or 0)) ** sign
        if term["word"]:
            terms.append((_code(term["word"], text), sign * int(term["power"] or 1)))
    return _Unit(tuple(sorted(terms)), factor, noted)


def _code(word: str, unit: str) -> str:
    """Case is forgiven, except where a capital may be meant: giga in `G/dL`, mega in `MU`."""
    if word in _LOOKALIKES:
        return f"?{word}"
    code = _BY_SPELLING.get(_plain(word))
    if code is None:
        return f"?{_plain(word)}"
    is_shouted = unit.isupper() and word != "MU"
    prefix = _CODES.get(code, ("", ""))[0]
    may_be_large = word == "G" or (prefix in ("m", "p") and word[0] in "MP")
    return f"?{word}" if may_be_large and not is_shouted else code


def _measure(unit: _Unit) -> tuple[dict[tuple[bool, str], float], float]:
    """The kinds above and below the line, and the size in base units."""
    kinds: Counter[tuple[bool, str]] = Counter()
    size = unit.factor
    terms = unit.terms
    if terms == (("%", 1),):  # As a haematocrit is. A share of a mass or of moles may be another.
        terms = (("cL", 1), ("L", -1))
    for code, power in terms:
        dimensions, scale = _size_of(code) if code in _CODES else ({code: 1}, 1.0)
        size *= scale**power
        for dimension, exponent in dimensions.items():
            kinds[power > 0, dimension] += exponent * power
    return dict(kinds), size


@cache
def _size_of(code: str) -> tuple[dict[str, int], float]:
    """Only the codes listed above reach the library, so a caller's text cannot keep it busy."""
    prefix, atom = _CODES[code]
    if atom in _TEMPERATURES:
        return {atom: 1}, 1.0
    with _LOADING:
        # The prefix apart: joined to some atoms, it spells another of Pint's units.
        times = _registry().from_ucum(f"{prefix}g").to("gram").magnitude
        base = _registry().from_ucum(atom).to_base_units()
    return {atom: 1} if atom in _OWN_KIND else dict(base.dimensionality), times * base.magnitude


@cache
def _registry() -> Any:
    """Loaded at the first conversion, as it takes about a second and tens of megabytes."""
    from ucumvert import PintUcumRegistry

    return PintUcumRegistry()
