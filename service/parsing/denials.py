"""Which part of a typed phrase is denied."""

import re

_BEFORE = re.compile(
    r"(?<![\w-])(?:(?:does|do|did|has|have|had|is|are|was|am)(?: not|n['’]?t)|no longer|no|not|nil"
    r"|never|neither|without|w/o|den(?:ies|ied|y|ying)|neg(?:ative)? for|free (?:of|from)"
    r"|absence of|ruled out|sans|pas de|kein(?:e[nr]?)?|ohne|sin|sem|geen)[ :-]+"
    r"(?:(?:have|had|has|got|feel|feeling|any|a|an|more|(?:signs?|evidence|history|hx) of) )*"
    r"|^(?:没有|否认|未见|无|無|没|不)"
)
_AFTER = re.compile(
    r"[ :=?,(-]+(?:(?:is|was|has) )?(?:no|none|nil|absent|denied|negative|neg|free|gone|resolved"
    r"|stopped|ruled out|not (?:present|seen|found|reported))\)?$|なし$"
)
_JOINED = re.compile(r"[ ,;.]*(?:\b(?:but|and|with|i|he|she|they|patient|pt|has|there is)\b *)*$")
_TURN = re.compile(r"[;.] |,? (?:but|just|only|however) |, (?:has|with) ")
_ONE_WORD = {"afebrile": "fever", "apyrexial": "fever", "painless": "pain"}
# To lack one of these is a complaint: "no appetite" does not deny "Loss of appetite".
_HEALTHY = re.compile(
    r"(?:been |very |much |really )?(?:appetite|energy|strength|sense|smell|taste|feeling in|voice"
    r"|sensation|sleep(?:ing|s)?|slept|eat(?:ing|en)?|drink(?:ing)?|feed(?:ing)?|hungry|well|good"
    r"|able|enough|breath(?:e|ing)?|hear(?:ing)?|see(?:ing)?|vision|interest|desire|want(?:ing)?"
    r"|like|periods?|urine|pass(?:ed|ing)|poo\w*|bowel|control|balance|gaining|growing|going away"
    r"|go away|stop(?:ping)?)\b|力|食欲|胃口|精神|适|舒服"
)
_NEGATIVE_NAME = re.compile(r"\b(?:loss|lack|poor|low|reduced|decreased|inability|non)\b")


def split_denial(folded: str) -> tuple[str, str]:
    """What a phrase affirms and what it denies. Either may be empty."""
    if folded in _ONE_WORD:
        return "", _ONE_WORD[folded]
    if after := _AFTER.search(folded):
        rest = folded[: after.start()]
        return (folded, "") if _HEALTHY.fullmatch(rest) else ("", rest)
    for cue in _BEFORE.finditer(folded):
        rest = folded[cue.end() :]
        if not _HEALTHY.match(rest):
            denied, *affirmed = _TURN.split(rest, maxsplit=1)
            before = _JOINED.sub("", folded[: cue.start()], count=1)
            later = split_denial(affirmed[0])[0] if affirmed else ""
            return f"{before} {later}".strip(), denied
    return folded, ""


def is_lack(folded: str) -> bool:
    """Whether it says that something is missing, as "loss of smell" and "no sweating" do."""
    return bool(_NEGATIVE_NAME.search(folded) or _BEFORE.search(folded))
