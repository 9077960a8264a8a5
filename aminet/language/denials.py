"""How each part of a note or a phrase is meant: affirmed, denied, or not said of the patient.

This one rule serves notes, the search, and the values of events.

It is of the kind of NegEx and ConText. It knows English, and the commonest denials of a few other
languages. negspacy and medspaCy need spaCy, which would add nearly half to a worker's memory, and
read no numbers or units.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from aminet.language.cues import CUE, KINDS, MEN, WOMEN, Kind, Mark, Stance
from aminet.language.forms import understood

Span = tuple[int, int]
_WORDS = re.compile(r"\0+|[^\W_](?:[^\0]*[\w%°])?")
# A line that was wrapped, or that ends in mid-list, goes on in the next.
_WRAP = re.compile(r"(?:(?<=[^\n]{49}[a-z])|(?<=,)|(?<= or)|(?<= no)|(?<= and)) *\n(?= *[a-z])")
_HYPHENATED = re.compile(r"(?<=[a-z]{2})- ?\n(?=[a-z]{2})")  # Soft hyphens take its place.
_SAME = str.maketrans("’‘‐‑−_\0\t\r\u2028\x0b\x0c\x85", "''---   \n\n\n\n\n")


@lru_cache(4096)
def _plain_character(character: str) -> str:
    normalised = unicodedata.normalize("NFKC", character).lower()
    return normalised if len(normalised) == 1 and character not in "º²³⁹" else character


def plain(text: str) -> str:
    """In lower case and without wrapped lines, and of the same length, so that offsets hold."""
    same = text.replace("\r\n", " \n").translate(_SAME)
    unwrapped = _WRAP.sub(lambda wrap: " " * len(wrap[0]), same)
    unwrapped = _HYPHENATED.sub(lambda wrap: "\u00ad" * len(wrap[0]), unwrapped)
    return "".join(map(_plain_character, unwrapped))


def marks(text: str, names: Sequence[Span] = ()) -> Iterator[Mark]:
    """The cues of a plain text and what lies between them. No cue is looked for inside `names`."""
    characters = list(text)
    for start, end in names:
        characters[start:end] = "\0" * (end - start)
    # Runs of spaces are closed up for the patterns, and `places` leads back.
    places = [i for i, c in enumerate(characters) if c != " " or (i and characters[i - 1] != " ")]
    masked, ends = "".join(characters[i] for i in places), dict(names)

    def mark(kind: Kind, start: int, end: int) -> Mark:
        start, end = places[start], places[end - 1] + 1
        return Mark(kind, start, end, text[start:end])

    def content(start: int, end: int) -> Iterator[Mark]:
        for each in _WORDS.finditer(masked, start, end):
            whole = mark(Kind.WORDS, *each.span())
            if each[0][0] != "\0":
                yield whole
                continue
            at = whole.start
            while at < whole.end:  # Two names may touch.
                yield Mark(Kind.NAME, at, ends[at], text[at : ends[at]])
                at = ends[at]

    done = 0
    for cue in CUE.finditer(masked):
        yield from content(done, cue.start())
        yield mark(KINDS[(cue.lastindex or 1) - 1], *cue.span())
        done = cue.end()
    yield from content(done, len(masked))


LONGEST_LIST = 80  # Marks that are looked through, so that a long note takes linear time.
NEAR = 7  # Marks.
_CONTENT = (Kind.NAME, Kind.WORDS)
_DENIALS = (Kind.NO, Kind.NOT, Kind.DENIES)
_BREAKS, _BULLETS = (Kind.STOP, Kind.LINE, Kind.PATIENT), ("-", "*", "•", "·")
_JOINS = (Kind.COMMA, Kind.AND, Kind.OR)
_WITHIN_PHRASE = (*_CONTENT, Kind.FILLER, Kind.LINK, Kind.VERB, Kind.PRONOUN)
_FRAMES: dict[Kind, Stance] = {
    Kind.MAYBE: "possible",
    Kind.IF: "possible",
    Kind.RELATIVE: "relative",
    Kind.ALLERGY: "allergy",
}
_AFTERWORDS: dict[Kind, Stance] = {
    Kind.GONE: "absent",
    Kind.NEGATIVE: "absent",
    Kind.DOUBTED: "possible",
    Kind.THEIRS: "relative",
    Kind.AFFIRMED: "present",
}
# Nobody describes what they deny: "no fever, mild cough".
_DESCRIBED = re.compile(
    r"\d|\b(?:mild|slight|moderate|severe|bad|some|wors|ongoing|occasional|intermittent|constant"
    r"|persist|feel|felt|very|bit|little|lots|normal|clear|soft|well|alert)"
)
# These can be denied in a list that "or" closes, but "no wheeze, bibasilar crackles" has them.
_SPECIFIED = re.compile(
    r"\b(?:stable|unchanged|new|chronic|trace|small|minimal|marked|scattered|diffuse|tender|left"
    r"|right|bilateral|bibasilar)\b"
)
_TEST = re.compile(r"(?:(?:rapid|test|swab|screen|culture|pcr|antigen|result|dip|sign)\w* ?)+")
_HISTORY = re.compile(r"\b(?:p?m?hx|pmh|history)$")
_VERDICT = re.compile(r"ruled out|excluded|neg")
_UNABLE = re.compile(r"unable|can'?t|cannot|couldn'?t")
_STROKES = ("/", "+")
_VERSUS = ("vs", "vs.", "versus")
_PREPOSITIONS = ("in", "on", "at", "to")
_DEFINITE = ("the", "his", "her", "my", "their")
_NEGATIVE_NAME = re.compile(r"\b(?:loss|lack|poor|low|reduced|decreased|inability|non)\b")


@dataclass(slots=True)
class Stretch:
    start: int
    end: int
    stance: Stance
    is_name: bool
    phrase: int  # Stretches that no comma or cue parts have the same number.
    is_sure: bool = False  # Whether its clause has a form that is understood, and that agrees.
    is_result: bool = False  # Of a test. A negative one denies no symptom that is merely related.


def stretches(
    text: str, names: Sequence[Span] = (), lacks: Collection[int] = (), values: Collection[int] = ()
) -> list[Stretch]:
    """All of a plain text but its cues, in order. Each of `names` is a stretch of its own.

    Those that start at one of `lacks` begin with a denial, as the finding "No sweating" does. They
    are affirmed, but the denial holds for the rest of their list. Those that start at one of
    `values` are numbers or categories.
    """
    merged: list[Stretch] = []
    every = list(marks(text, names))
    forms = dict(understood(every, values, lacks))
    for index, each in _Scopes(every, lacks).read().items():
        each.is_sure = each.stance in ("time", forms.get(index))
        last = merged[-1] if merged else None
        is_run = last and not (last.is_name or each.is_name) and last.phrase == each.phrase
        if last and is_run and last.stance == each.stance:
            last.end, last.is_sure = each.end, last.is_sure and each.is_sure
        else:
            merged.append(each)
    return merged


def is_denial(normalised: str) -> bool:
    """Whether a phrase denies something, and affirms nothing."""
    stances = {each.stance for each in stretches(plain(normalised))}
    return "absent" in stances and "present" not in stances


def is_lack(normalised: str) -> bool:
    """Whether it says that something is missing, as "loss of smell" and "no sweating" do."""
    return bool(_NEGATIVE_NAME.search(normalised)) or is_denial(normalised)


class _Scopes:
    """The likeliest stances. A denial and a frame each hold until something ends them."""

    def __init__(self, all_marks: list[Mark], lacks: Collection[int]) -> None:
        self._marks, self._lacks = all_marks, lacks
        self._found: dict[int, Stretch] = {}  # By the index of its mark.
        self._phrase = 0
        self._heading: Mark | None = None  # A cue that stands over the next lines.
        self._kin = ""  # The relative who was named last.
        self._new_sentence()

    def _new_sentence(self) -> None:
        self._denial: Kind | None = None
        self._frame: Kind | None = None  # A relative, a possibility or an allergy.
        self._has_object = False  # Whether anything has followed the last cue.
        self._is_aside = False  # Past the "with" of "no fever with the cough".
        self._is_list_closed = False  # Past the "or" of "no cough or rash, headache".
        self._sentence: list[Stretch] = []
        self._is_itemised = False  # Whether this sentence gives each finding its own answer.
        self._denials = 0
        self._outside: Kind | None = None  # The denial that a parenthesis interrupts.

    def read(self) -> dict[int, Stretch]:
        for index, mark in enumerate(self._marks):
            self._phrase += mark.kind not in _WITHIN_PHRASE
            if mark.kind in (*_CONTENT, Kind.TIME):
                self._add(index, mark)
            elif mark.kind in _AFTERWORDS:
                self._look_back(index, mark)
                self._end_denial()
            elif mark.kind == Kind.AGAIN:
                self._take_back()
            elif mark.kind in (Kind.STOP, Kind.LINE, Kind.COLON):
                self._break(index, mark)
            elif mark.kind in _JOINS:
                self._join(index, mark)
            # "Unable to walk without pain" denies nothing.
            elif not (mark.text == "without" and _UNABLE.search(self._words_before(index))):
                self._cue(mark)
        self._answer_back(len(self._marks))
        return self._found

    def _words_before(self, index: int) -> str:
        near = reversed(self._marks[max(index - NEAR, 0) : index])
        own = list(takewhile(lambda each: each.kind in (*_CONTENT, Kind.FILLER), near))
        return " ".join(each.text for each in reversed(own))

    def _answer_back(self, end: int) -> None:
        """A denial of nothing may answer the name before it: "fever: denies any", "fever | no"."""
        if not self._denial or self._has_object or self._frame:
            return
        for at in reversed(range(max(end - NEAR, 0), end)):
            mark = self._marks[at]
            if mark.kind == Kind.NAME and self._found[at].stance == "present":
                self._found[at].stance = "absent"
            if mark.kind in (*_CONTENT, Kind.LINE) or mark.text == ".":
                return

    def _take_back(self) -> None:
        """The finding that the sentence denied last is probably there after all."""
        names = [each for each in self._sentence[-LONGEST_LIST:] if each.is_name]
        if names and names[-1].stance == "absent":
            names[-1].stance = "present"
        self._end_denial()

    def _add(self, index: int, mark: Mark) -> None:
        is_name = mark.kind == Kind.NAME
        # The cough is there in "no fever with cough", and in "not aware of her cough".
        is_outside = is_name and (self._is_aside or self._is_presupposed(index))
        stance: Stance = "absent" if self._denial and not is_outside else "present"
        if mark.kind == Kind.TIME:
            stance = "time"
        else:
            stance = _FRAMES[self._frame] if self._frame else stance
            self._has_object = True
        self._is_itemised |= is_name and stance == "present"
        self._found[index] = Stretch(mark.start, mark.end, stance, is_name, self._phrase)
        self._sentence.append(self._found[index])
        if mark.start in self._lacks and not self._denial:
            first = next(marks(mark.text))
            if first.kind in _DENIALS:
                self._cue(first)
                self._has_object = True

    def _is_presupposed(self, index: int) -> bool:
        """Whether "the" or "her" stands before it, and the denial is of something else."""
        if not (self._denial and self._has_object):
            return False
        is_listed = self._marks[index - 2].kind in _JOINS  # "No fever or the chills".
        return self._marks[index - 1].text in _DEFINITE and not is_listed

    def _end_denial(self) -> None:
        self._denial, self._is_aside = None, False
        if self._frame == Kind.MAYBE:
            self._frame = None

    def _cue(self, mark: Mark) -> None:
        kind = mark.kind
        if kind in _DENIALS:
            if self._has_object:
                self._end_denial()
            self._denials += 1
            self._denial = kind
            self._has_object = self._is_list_closed = False
        elif kind in _FRAMES:
            if self._frame in (None, Kind.MAYBE):
                self._frame, self._has_object = kind, False
            self._kin = mark.text if kind == Kind.RELATIVE else self._kin
        elif mark.text == "now" and self._denial and not self._has_object:
            pass  # "But not now".
        elif kind == Kind.BUT:
            self._end_denial()
            self._frame = self._frame if self._frame == Kind.RELATIVE else None
        elif kind == Kind.LINK and self._has_object:
            self._is_aside = self._denial is not None
            self._frame = None if self._frame == Kind.MAYBE else self._frame
        elif mark.text in _PREPOSITIONS and self._has_object:  # "No blood in the vomit".
            self._is_aside = self._denial is not None
        elif kind in (Kind.PATIENT, Kind.PRONOUN):
            self._new_subject(mark)
        elif kind == Kind.VERB and self._has_object:
            self._end_denial()

    def _new_subject(self, mark: Mark) -> None:
        """After "her mother", "she" may be either of them, and "he" is the patient."""
        other_sex = {"he": WOMEN, "she": MEN}.get(mark.text.partition("'")[0])
        is_other = other_sex and re.search(rf"\b(?:{other_sex})", self._kin)
        may_be_kin = mark.kind == Kind.PRONOUN and self._kin and not is_other
        if self._has_object:
            self._end_denial()
            if self._frame != Kind.IF and not may_be_kin:
                self._frame = None
        if self._frame != Kind.RELATIVE:
            self._kin = ""

    def _break(self, index: int, mark: Mark) -> None:
        """A cue before a colon is a heading, as "Denies:" is. Other breaks end the sentence."""
        before = self._marks[index - 1]
        if mark.kind == Kind.COLON and index and before.kind in (*_DENIALS, *_FRAMES):
            self._denial = self._denial and Kind.DENIES
            if (after := self._marks[index + 1 : index + 2]) and after[0].kind == Kind.LINE:
                self._heading = before._replace(text=after[0].text.strip())
        elif mark.kind == Kind.COLON:
            self._heading = None
            if self._frame != Kind.RELATIVE:
                self._new_sentence()
        else:
            is_alone = index == 1 or (index and self._marks[index - 2].kind in _BREAKS)
            if is_alone and before.kind in (*_DENIALS, *_FRAMES) and mark.text.strip() in _BULLETS:
                self._heading = before._replace(text=mark.text.strip())
            self._answer_back(index)
            self._new_sentence()
            heading = self._heading
            # A heading holds for the lines that have its first line's bullet, up to a blank one.
            if heading and mark.kind == Kind.LINE:
                is_bullet = bool(mark.text.strip())
                if mark.text.count("\n") > 1 or is_bullet != bool(heading.text):
                    self._heading = None
                else:
                    self._cue(
                        heading._replace(kind=Kind.DENIES) if heading.kind in _DENIALS else heading
                    )

    def _join(self, index: int, mark: Mark) -> None:
        if not self._has_object:
            return
        if mark.text in _VERSUS and (rival := self._found.get(index - 1)) and not self._frame:
            rival.stance, self._frame = "possible", Kind.MAYBE  # "Stroke vs migraine".
        ahead = self._marks[index + 1 : index + LONGEST_LIST]
        if mark.text == "(":
            self._outside = self._denial
        elif mark.text == ")" and self._outside and ahead and ahead[0].kind in _JOINS:
            self._denial = self._outside  # "No fever (37.0), cough or rash".
            return
        if mark.kind == Kind.COMMA and _HISTORY.search(self._marks[index - 1].text):
            self._end_denial()  # "No cardiac hx, chest pain".
        elif mark.kind == Kind.OR:
            self._is_aside, self._is_list_closed = False, mark.text not in _STROKES
        elif self._denial or self._frame == Kind.MAYBE:
            self._is_aside = False
            if not self._list_goes_on(ahead):
                self._end_denial()
        elif self._frame in (Kind.IF, Kind.ALLERGY) and ahead and ahead[0].kind == Kind.VERB:
            self._frame = self._frame if self._frame == Kind.IF and mark.kind == Kind.AND else None

    def _list_goes_on(self, ahead: list[Mark]) -> bool:
        """Whether what follows a comma or an "and" is still in the list."""
        listed = (*_CONTENT, *_JOINS, Kind.FILLER, Kind.LINK)
        rest = list(takewhile(lambda each: each.kind in listed, ahead))
        item = list(takewhile(lambda each: each.kind not in _JOINS, rest))
        is_described = any(e.kind == Kind.WORDS and _DESCRIBED.search(e.text) for e in item)
        is_described |= any(e.kind == Kind.NAME and re.search(r"\d", e.text) for e in item)
        if any(each.kind == Kind.OR and each.text not in _STROKES for each in rest):
            return self._denial == Kind.DENIES or not is_described
        following = ahead[len(rest)].kind if len(rest) < len(ahead) else Kind.STOP
        has_own_say = following in (Kind.TIME, Kind.VERB, Kind.COLON, *_AFTERWORDS)
        if not item or is_described or (has_own_say and len(item) == len(rest)):
            is_conjunction = not item and bool(rest)  # As in ", and".
            is_dated = following == Kind.TIME and self._denial == Kind.DENIES and not is_described
            return is_conjunction or is_dated
        if self._denial == Kind.DENIES:
            return True
        if self._denial in (None, Kind.NOT) or self._is_list_closed:
            return False
        # "No murmurs, rubs, gallops" is a list. "Cough, no fever, headache" seldom is.
        is_itemised = self._is_itemised or self._denials > 1 or following in _DENIALS
        is_specified = any(e.kind == Kind.WORDS and _SPECIFIED.search(e.text) for e in item)
        return not (is_itemised or is_specified)

    def _look_back(self, index: int, cue: Mark) -> None:
        """Gives the finding before a cue its stance, and those that "and" joins to that one."""
        stance, has_name, has_words, is_joined = _AFTERWORDS[cue.kind], False, False, False
        said = cue.text.strip()
        is_answer = not cue.text[0].isalpha() and cue.kind != Kind.DOUBTED
        # "Sore throat and strep negative" denies only the strep.
        is_single = cue.kind in (Kind.NEGATIVE, Kind.AFFIRMED) or is_answer
        takes_list = not is_single or re.search(r"^[:?]|\b(?:are|were|both|all)\b", said)
        takes_commas = cue.text.startswith("all ")
        is_plural = cue.text.startswith(("are ", "were ", "have "))
        # "?DVT ruled out" and "evaluation for DVT was negative" settle what was in question.
        is_settled = self._frame == Kind.MAYBE and stance == "absent" and _VERDICT.search(said)
        open_stances = ("present", "possible") if is_settled else ("present",)
        for at in range(index - 1, max(index - LONGEST_LIST, -1), -1):
            mark, found = self._marks[at], self._found.get(at)
            if found and mark.kind in _CONTENT:
                if found.is_name and (has_name or (has_words and is_single)):
                    return
                if found.stance in open_stances or (is_answer and found.stance == "absent"):
                    found.stance, found.is_result = stance, cue.kind == Kind.NEGATIVE
                has_name |= found.is_name
                has_words |= not _TEST.fullmatch(mark.text)
            elif mark.kind in (Kind.STOP, Kind.LINE, *_DENIALS, *_FRAMES, *_AFTERWORDS):
                return
            elif is_plural and is_joined and not has_words and mark.kind == Kind.COMMA:
                continue  # As in ", and".
            elif has_words and mark.kind in _JOINS:
                is_listed = takes_list and (mark.kind != Kind.COMMA or is_joined or takes_commas)
                if not (is_listed or mark.text in _STROKES):
                    return
                has_name, has_words, is_joined = False, False, True
            elif (has_words or is_joined) and mark.kind not in (Kind.FILLER, Kind.TIME):
                # In "pain after eating has gone", the cue reaches over the link.
                is_over_link = mark.kind == Kind.LINK and not (has_name or is_joined or is_single)
                if not is_over_link:
                    return
