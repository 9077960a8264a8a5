"""What a typed name or cell means. Requests and tables are read by these same rules."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

MISSING = frozenset({"", "?"})
# Only among numbers and yes/no answers: as a category, "NA" or "None" may be a real result.
MISSING_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "."})
NOT_KNOWN = frozenset({"unknown", "unk", "not known", "missing", "pending", "not recorded"})

# English, REDCap's, and those of other languages' forms and spreadsheets.
_YES = """yes y true t present checked ✓ ✔ sim sí si sì oui ja tak evet igen kyllä да ναι
    是 有 はい あり 예 نعم vrai wahr waar vero verdadero verdadeiro истина"""
_NO = """no n false f absent unchecked não nao non nein nee nej nei nie hayır hayir nem ei нет
    όχι 否 无 無 いいえ なし 아니오 아니요 لا faux falsch onwaar falso ложь"""
_YES_NO = {
    **dict.fromkeys(_YES.split(), True),
    **dict.fromkeys(_NO.split(), False),
    **{digit + zeros: digit == "1" for digit in "01" for zeros in ("", ".0", ",0", ".00", ",00")},
}
_RESULTS = {
    **dict.fromkeys(("positive", "pos", "detected"), True),
    **dict.fromkeys(("negative", "neg", "not detected"), False),
}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff\u00ad"))
_NUMBER = re.compile(
    r"(?:[<>]=?|[≤≥])? ?(?P<digits>[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?) ?(?P<unit>.*)",
    re.ASCII,
)
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# `5 10⁹/L` folds to `5 109/l`, which is not 5,109.
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:(?! 10[369]/)[ '’]\d{3})+(?!\d)")
_POWER_OF_TEN = re.compile(r"^[x×*]? ?10[*^e]?(?=\d)")
_LIST_SEPARATORS = re.compile(r"[;；|、\r\n]")

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d\u3040-\u9fff]+|\d+")  # Chinese has no spaces.
_CHINESE = re.compile(r"[\u3040-\u9fff]")
_ENDING = re.compile(r"(?<=[a-z]{4})(i?ness|ings?|ed|es|e|y|(?<!s)s)$")
_BRITISH = re.compile(r"[ao]e(?=[a-z]{2}|a)")
_MORE = re.compile(r"\b(hyper|tachy|increas|gain|rais|elevat|(high|fast|rapid)\b)")
_LESS = re.compile(r"\b(hypo|brady|decreas|reduc|(low|slow|loss|losing|lost)\b)")


def tidy(text: str) -> str:
    """The text as it is shown: one Unicode form, single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_INVISIBLE).split())


def normalise(text: str) -> str:
    """The text as it is compared: without case or a closing full stop, and with `_` as a space."""
    normalised = " ".join(tidy(text).casefold().replace("_", " ").split())
    return (
        normalised[:-1]
        if normalised.endswith((".", "。")) and normalised[-2:-1].isalpha()
        else normalised
    )


def yes_no(normalised: str) -> bool | None:
    return _YES_NO.get(normalised)


def test_result(normalised: str) -> bool | None:
    """Yes or no, also in a laboratory's words. A column of those stays a category, since
    "negative" says more than "not tested"."""
    return _RESULTS.get(normalised, yes_no(normalised))


def quantity(normalised: str) -> tuple[float, str] | None:
    """A number and whatever follows it. `<0.5` is its limit, and `4,7` is 4.7.

    `1,234` is not read, because it may mean either of two numbers a thousandfold apart.
    """
    if spaced := _SPACED_THOUSANDS.match(normalised):
        normalised = re.sub(r"[ '’]", "", spaced[0]) + normalised[spaced.end() :]
    match = _NUMBER.fullmatch(normalised.replace("\u2212", "-"))
    if match is None or _COMMA_THOUSANDS.fullmatch(match["digits"]):
        return None
    value = float(match["digits"].replace(",", "."))
    return (value, match["unit"]) if math.isfinite(value) else None


def number(normalised: str, unit: str = "") -> float | None:
    """A bare number, or one followed by exactly this normalised unit."""
    parsed = quantity(normalised)
    if parsed is None or (parsed[1] not in ("", unit) and unit_key(parsed[1]) != unit_key(unit)):
        return None
    return parsed[0]


def unit_key(normalised: str) -> str:
    """Equal for `10^9/l`, `10*9/l` and `x10e9/l`."""
    return _POWER_OF_TEN.sub("10^", normalised)


def decoder(codes: Mapping[str, str]) -> Callable[[str], str]:
    """Gives what a cell's code stands for, or the cell itself. `2` and `2.0` are one code."""

    def key(cell: str) -> str | float:
        value = number(normalised := normalise(cell))
        return normalised if value is None or normalised[0] in "<>≤≥" else value

    meanings = {key(code): meaning for code, meaning in codes.items()}
    return lambda cell: meanings.get(key(cell), cell)


def category_key(normalised: str) -> str:
    """A category stays text, so `042` is not `42`; only its decimal mark may differ."""
    return normalised.replace(",", ".") if number(normalised) is not None else normalised


def same_categories(keys: Collection[str]) -> Callable[[str], object]:
    """What makes two spellings one category, in a column that holds these."""
    # "f" alone is more likely female than false.
    if all(yes_no(key) is not None for key in keys) and set(keys) != {"f"}:
        return yes_no
    # Spreadsheets and data frames turn the code 3 into 3.0, and back.
    if not any("." in key.removesuffix(".0") for key in keys):
        return lambda key: key.removesuffix(".0")
    return str


def split_list(cell: str, separator: str | None = None) -> list[str]:
    """The names in a cell such as `fever; cough` or `["fever", "cough"]`."""
    names = _json_list(cell)
    if names is None:
        names = cell.split(separator) if separator else _LIST_SEPARATORS.split(cell)
    return [name for name in map(tidy, names) if name not in MISSING]


def _json_list(cell: str) -> list[str] | None:
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        items = json.loads(cell, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        # Python's and R's exports: ['fever', 'cough'].
        quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)
        return [single or double for single, double in quoted] or None
    return [str(item) for item in items if item is not None]


def suggester(known: Iterable[str]) -> Callable[[str], list[str]]:
    """Gives up to three known names that a name may be a misspelling or a part of."""
    normalised = {name: normalise(name) for name in known}

    def suggest(name: str) -> list[str]:
        typed = normalise(name)[:256]
        matches = process.extract(typed, normalised, limit=8, score_cutoff=78)
        return [match for key, _, match in matches if _spelt_alike(typed, key)][:3]

    return suggest


def slip_finder(known: Iterable[str]) -> Callable[[str], list[str]]:
    """Gives the known names that a normalised one is the fewest wrong keys from, and at most two.
    They keep their order."""
    names = list(known)
    normalised = list(map(normalise, names))

    @cache
    def about(length: int) -> dict[int, str]:
        return {index: key for index, key in enumerate(normalised) if abs(len(key) - length) <= 2}

    def find(typed: str) -> list[str]:
        choices = about(min(len(typed), 300))
        near = process.extract(typed, choices, scorer=OSA.distance, score_cutoff=2, limit=None)
        slips = [(keys, names[index]) for key, keys, index in near if _is_slip(typed, key, keys)]
        return [name for keys, name in slips if keys == slips[0][0]]

    return find


def _is_slip(typed: str, known: str, keys: int) -> bool:
    """In a short word, two keys make another word. So does one Chinese character, unless the rest
    are the name's own, or letters that were never turned into a character."""
    characters = set(_CHINESE.findall(typed))
    is_near = 2 * keys < max(len(typed), len(known)) or (characters and characters <= set(known))
    return bool(is_near) and not are_opposed(typed, known)


def by_initial(known: Collection[str]) -> dict[str, str]:
    """The words that are the only ones with their first letter, as "Male" is beside "Female"."""
    initials = Counter(normalise(name)[:1] for name in known)
    return {
        key: name for name in known if initials[key := normalise(name)[:1]] == 1 and key.isalpha()
    }


def _spelt_alike(typed: str, known: str) -> bool:
    """Whole, or word for word. A shared word or a run of letters, as "hr" in "thrush", is not."""
    ours, theirs = _WORD.findall(typed)[:12], _WORD.findall(known)[:12]
    if are_opposed(typed, known):
        return False
    return (
        fuzz.ratio(typed, known) >= (88 if len(ours) == len(theirs) > 1 else 78)
        or all(any(_same_word(a, b) or _begins(a, b) for b in theirs) for a in ours)
        or all(any(_same_word(a, b) for a in ours) for b in theirs)
    )


def _same_word(one: str, other: str) -> bool:
    return one[0] == other[0] and OSA.normalized_similarity(one, other) >= 0.75


def _begins(typed: str, known: str) -> bool:
    return len(typed) > 2 and known.startswith(typed)


def are_opposed(one: str, other: str) -> bool:
    """Of normalised phrases: alike, and of opposite meaning, as hypotension and hypertension."""
    ways = [(bool(_MORE.search(each)), bool(_LESS.search(each))) for each in (one, other)]
    return set(ways) == {(True, False), (False, True)}


def stems(normalised: str) -> tuple[str, ...]:
    """Equal for "dizzy" and "dizziness", "diarrhoea" and "diarrhea", or "pain in the chest" and
    "chest pains"."""
    words = (word for word in normalised.split() if word not in ("the", "of", "in"))
    return tuple(sorted(map(stem, words)))


def stem(word: str) -> str:
    return _ENDING.sub("", _BRITISH.sub("e", word))


def similar(name: str, known: Iterable[str]) -> list[str]:
    return suggester(known)(name)


def written(value: str | float) -> str:
    """A number as a cell would have it."""
    return value if isinstance(value, str) else str(value).removesuffix(".0")
