"""The forms of clause that are fully understood. Only a reading inside one of them is sure.

Each mark of a sentence becomes a letter, and a form is a pattern of letters:

  N  a finding's name     Q  a value          W  unknown words    d  words that only describe
  t  a time               f  "a", "any"       l  "with", "since"  v  "she", "has"
  c  "complains of"       n  "no"             D  "denies"         x  "not"
  g  "resolved", ": no"   e  "negative"       a  ": yes"          b  "but"
  R  a relative           i  "return if"      A  "allergic to"    ?  a doubt, or the past
  ,  a comma              &  "and", "/"       |  "or"             :  a colon      !  any other cue
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from aminet.language.cues import Kind, Mark, Stance
from aminet.language.plain_words import DESCRIBING, GRADING, HEADINGS, NEUTRAL

MOST_MARKS = 200  # In a sentence, so that a long note takes linear time.

_END = r"(?=$|v+$|[,&bcnDRi]|xN|\?[NW])"
_LEAD = r"[vfdt]*"
_ITEM = r"f*[NWd][NWdf]*+(?:&[NWd]++)*"
# Each with the stance of its words, and whether a bare name after it is affirmed.
_FORMS: list[tuple[str, Stance, bool]] = [
    (rf"{_LEAD}Nt?a", "present", True),  # "Cough: yes".
    (rf"{_LEAD}fN&Ng{_END}", "absent", True),  # "The cough and fever have settled".
    (rf"{_LEAD}[NW]t?,?b?[ge]t?(?:{_END}|(?=[NW][gea]))", "absent", True),  # "Fever: no".
    (rf"{_LEAD}[nD]:?(?:{_ITEM},)*{_ITEM}(?:,?\|{_ITEM})+t?{_END}", "absent", False),
    (rf"{_LEAD}D:?(?:{_ITEM},)*&?{_ITEM}(?=$|,?[&bvcnD])", "absent", False),
    (r"(?<=d:)nf*[NW](?:,f*[NW]){2,}$", "absent", False),  # "GI: no pain, nausea, vomiting".
    (rf"{_LEAD}[nDx]:?{_ITEM}t?(?:{_END}|(?=[xQ]))", "absent", False),  # Only as far as a comma.
    (r"[nfdt]*R:[NWdf,&|]+$", "relative", False),  # "FH: asthma, migraine".
    (rf"[nfdt]*Rd*[v:]*f*[NWd][NWdft]*{_END}", "relative", False),
    (r"[Wvfd]{0,4}i[NWQdvft,&|l]+$", "possible", False),
    (rf"[vfdnD]*A:?{_ITEM}{_END}", "allergy", False),
]
_AFFIRMED = re.compile(
    r"(?!N(?:[,&]N)+[ge])"  # "Cough, fever, rash negative" may deny all three.
    rf"(?:[vcfdtlQ]*|v*c[Wdft]*l[dft]*)[NQd][NQvdftl]*(?:l[Wdftl]*)?{_END}"
)
_SPEAKS_FOR_ITSELF = re.compile(r"[dtf]*[vc]|d*Nt")  # After "no fever,": "has a cough".
_JOINT = re.compile(r"(?:[,&b]|(?:[dc]f*)+:)+")
_UNKNOWN = re.compile(r".[^,&bcnDRi:]*:?")
# It cannot govern a list that follows, as "takes it for nausea" does.
_ONE_THING = re.compile(r"[vcfdtlQ]*[NQ][^x]*|[^Nx]*")


def understood(
    marks: Sequence[Mark], values: Collection[int], lacks: Collection[int]
) -> Iterator[tuple[int, Stance]]:
    """The indices of the marks that a form covers, with the stance that it gives each. `values` and
    `lacks` are the starts of the names that are numbers, and of those that begin with a denial."""
    letters = "".join(_letters(marks, values, lacks))
    yield from ((at, "present") for at, letter in enumerate(letters) if letter == "Q")
    breaks = [at for at, mark in enumerate(marks) if mark.kind in (Kind.STOP, Kind.LINE)]
    line_breaks = {at: marks[at].text for at in breaks if marks[at].kind == Kind.LINE}
    heading = ""  # Of the lines that follow.
    for before, end in pairwise([-1, *breaks, len(marks)]):
        own, line = letters[before + 1 : end], line_breaks.get(before, "")
        is_bullet = bool(line.strip())
        if line.count("\n") > 1 or (line and ":" in own and not is_bullet):
            heading = ""
        # With no bullets, nothing shows where a denied list ends.
        above = "" if not line else "!" if heading[:1] in ("n", "D") and not is_bullet else heading
        if len(own) <= MOST_MARKS:
            for place, stance in _clauses(above + own):
                at = end - len(above + own) + place
                if at > before and not (stance == "absent" and _is_graded(marks, at)):
                    yield at, stance
        is_title = own.endswith(tuple(":nDRi?")) or line_breaks.get(end, "").strip()
        if is_title and end in line_breaks and own and not (is_bullet or "N" in own):
            heading = own.rstrip(":") + ":"


def _clauses(letters: str) -> Iterator[tuple[int, Stance]]:
    """From the left. Past a clause that is not understood, only one that speaks for itself is."""
    at, is_open, is_doubted = 0, True, False
    while at < len(letters):
        if found := _JOINT.match(letters, at):
            at, is_open = found.end(), is_open or found[0][-1] in "b:"
            continue
        is_doubted &= letters[at] != "c"
        for form, stance, goes_on in _FORMS:
            if found := re.compile(form).match(letters, at):
                yield from ((i, stance) for i in range(*found.span()) if _is_whole(letters, i))
                is_open &= goes_on
                break
        else:
            found = None if is_doubted else _AFFIRMED.match(letters, at)
            if found and (is_open or _SPEAKS_FOR_ITSELF.match(found[0])):
                is_open |= found[0].lstrip("dtf")[:1] in ("v", "c")
                yield from ((i, "present") for i in range(*found.span()))
            elif found := _UNKNOWN.match(letters, at):
                if re.search("[!RiA]", found[0]):
                    return
                # A denial holds under any heading, but what is listed there may be long past.
                is_doubted |= "?" in found[0] or ":" in found[0]
                is_open &= bool(_ONE_THING.fullmatch(found[0]))
        assert found
        at = found.end()


def _is_graded(marks: Sequence[Mark], at: int) -> bool:
    """Nobody grades what they deny: "denies rash, crushing jaw ache"."""
    return marks[at - 1].kind == Kind.COMMA and not GRADING.isdisjoint(marks[at].text.split())


def _is_whole(letters: str, at: int) -> bool:
    """Unlike the diarrhea of "no bloody diarrhea", of which only one kind is denied."""
    beside = letters[:at].rstrip("f")[-1:] + letters[at + 1 :].lstrip("f")[:1]
    return letters[at] != "N" or not re.search("[WdN]", beside)


_PAST = re.compile(r"\b(?:p?m?hx?|pm?h|h/o|history|past|previous\w*|prev|known|background|b/?g)\b")
_OVER = re.compile(r"last (?:week|month|year)|(?:month|year|yr)s? ago")
_COMPLAINS = re.compile(r"present|c/o|p/w|complain|endorses|admit|pos\w* for|\+ve|.* with |bib")
# An empty box may never have been asked, and a dash may be only a dash.
_VAGUE = re.compile(r"☐|\[ ?\]|\( \)|-$|used to|stopped|quit|declined|refused|vs|versus")
_LETTERS = {
    **dict.fromkeys((Kind.PATIENT, Kind.PRONOUN, Kind.VERB), "v"),
    Kind.TIME: "t",
    Kind.FILLER: "f",
    Kind.LINK: "l",
    Kind.BUT: "b",
    Kind.COLON: ":",
    Kind.NO: "n",
    Kind.DENIES: "D",
    Kind.NOT: "x",
    Kind.COMMA: ",",
    Kind.AND: "&",
    Kind.OR: "|",
    Kind.GONE: "g",
    Kind.NEGATIVE: "e",
    Kind.AFFIRMED: "a",
    Kind.MAYBE: "?",
    Kind.DOUBTED: "?",
    Kind.RELATIVE: "R",
    Kind.IF: "i",
    Kind.ALLERGY: "A",
}


def _letters(
    marks: Sequence[Mark], values: Collection[int], lacks: Collection[int]
) -> Iterator[str]:
    of_kin, kinds = False, [Kind.STOP, *(mark.kind for mark in marks), Kind.STOP]
    for (kind, start, _, text), before, after in zip(marks, kinds, kinds[2:], strict=False):
        # Once a relative has been the subject, "he" may be either of them.
        is_subject = before in (Kind.STOP, Kind.LINE) or after == Kind.VERB
        of_kin = kind != Kind.PATIENT and (of_kin or (kind == Kind.RELATIVE and is_subject))
        if kind == Kind.NAME:
            is_denial = start in lacks and after == Kind.OR  # "No appetite or fever".
            yield "Q" if start in values else "!" if is_denial else "N"
        elif kind == Kind.PRONOUN and of_kin:
            yield "!"
        else:
            yield _letter(kind, text, before, after)


def _letter(kind: Kind, text: str, before: Kind, after: Kind) -> str:
    if kind in (Kind.WORDS, Kind.FILLER) and _PAST.search(text):
        return "W" if before in (Kind.NO, Kind.DENIES) else "?"
    if kind == Kind.WORDS:
        words = set(re.findall(r"[^\W\d_]+", text))
        if after in (Kind.COLON, Kind.LINE) and HEADINGS.fullmatch(text):
            return "d"
        return "f" if words and words <= NEUTRAL else "d" if words <= DESCRIBING | NEUTRAL else "W"
    # "Denies that the pain has eased", and "tell us of any pain".
    is_clause = text == "that" and before != Kind.VERB
    if is_clause or _VAGUE.match(text.strip()) or (text == "any" and before == Kind.LINK):
        return "!"
    if kind == Kind.TIME and _OVER.search(text):
        return "?"
    if kind == Kind.NO and " " in text and not text.startswith("no "):  # "Does not have".
        return "D"
    if kind in (Kind.PATIENT, Kind.VERB, Kind.BUT) and _COMPLAINS.match(text):
        return "c"
    return "&" if kind == Kind.OR and text in ("/", "+") else _LETTERS.get(kind, "!")
