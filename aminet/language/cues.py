"""The words of a note that say how its findings are meant: NegEx's triggers and terminators, and
ConText's for relatives and possibilities. `denials.py` decides how far each reaches.

The patterns see lower-case text with single spaces, in which each character of a finding's name
is `\\0`. So `(?= \\0)` means "just before a finding".
"""

import re
from enum import StrEnum, auto
from typing import Literal, NamedTuple


class Kind(StrEnum):
    NAME = auto()  # A finding that the model knows.
    WORDS = auto()  # Anything else that is no cue.
    FILLER = auto()
    TIME = auto()
    # About what follows.
    NO = auto()  # May reach past a comma.
    NOT = auto()  # Never reaches past a comma.
    DENIES = auto()  # Takes a list.
    MAYBE = auto()  # Holds for one item: "possible strep, cough".
    IF = auto()  # Holds for the sentence: "return if fever, rash".
    RELATIVE = auto()
    ALLERGY = auto()
    # About what came before.
    GONE = auto()  # "Fever has resolved", "fever: no".
    NEGATIVE = auto()  # "Strep negative".
    DOUBTED = auto()  # "Strep is likely".
    THEIRS = auto()  # "Diabetes in her father".
    AFFIRMED = auto()  # "Cough persists".
    AGAIN = auto()  # Takes a denial back: "fever settled but came back".
    # What ends or joins.
    STOP = auto()
    LINE = auto()
    COLON = auto()
    PATIENT = auto()
    PRONOUN = auto()
    BUT = auto()
    VERB = auto()
    LINK = auto()
    COMMA = auto()
    AND = auto()
    OR = auto()


class Mark(NamedTuple):
    kind: Kind
    start: int
    end: int
    text: str


Stance = Literal["present", "absent", "relative", "possible", "allergy", "time"]

WOMEN = (
    r"(?:grand|step-?)?(?:mother|daughter)|mum|mom|mam|gran(?:ny|dma)?|nan|sister|aunt|niece|wife"
    r"|girlfriend"
)
MEN = r"(?:grand|step-?)?(?:father|son)|dad|grandp?a|grandad|brother|uncle|nephew|husband|boyfriend"
KIN = (
    rf"(?:{WOMEN}|{MEN}|(?:grand)?parent|sibling|cousin|twin|partner|spouse|relative|friend"
    r"|colleague|co-?worker|(?:room|flat|house|class)mate|neighbou?r|carer|family(?: member)?"
    r"|kids|children|household)(?:'?s)?"
)
_OWNER = r"(?:(?:his|her|my|their|the|a|both|(?:patient|pt)'?s) )?"
_REPORTS = (
    r"(?:report|state|notice|note|mention|describe|think|feel|say|said|tell|told|saw|found)"
    r"(?:s|e?d)?"
)
# What an examination or a scan does, in any tense.
_FINDS = (
    r"(?:(?:appreciat|demonstrat|observ|palpat|visuali[sz]|detect|elicit|reveal|show|suggest)"
    r"(?:e[sd]?|s|ing|n)?|identif(?:y|ie[sd]|ying)|find|found)"
)
_NOT = r"(?:(?:do|does|did|has|have|had|is|are|was|were|am)(?: not|n'?t)|not|never)"
_BE = r"(?:(?:is|are|was|were|has|have|had|been|came|come|back|now|all|both|since|also) ){0,4}"
# The clause ends here, or goes on only to say when or how: "fever settled with paracetamol".
_ENDS = r"(?= *(?:$|[\n.,;!)/|]|(?:and|but|though|however|today|yesterday|now)\b))"
_WHEN = r"with|after|on|by|at|in|since|this|last|over|for|during|throughout|times|x ?\d|bilateral"
_SOON_ENDS = rf"(?:{_ENDS}|(?= (?:{_WHEN}|\d)))"
_UNIT_OF_TIME = r"(?:(?:second|min(?:ute)?|hour|hr(?![ :]*\d)|day|night|week|wk|month|year|yr)s?)"
_AMOUNT = (
    r"(?:\d+(?:[-.]\d+)?|an?|one|two|three|four|five|six|ten|(?:a )?(?:few|couple of)|several)"
)
_DAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|yesterday|today|tonight|the weekend)"
TROUBLE = (
    r"(?:problem|issue|difficult|trouble|change|disturb|concern|complain|loss|symptom|abnormal"
    r"|disorder|deficit|apn|infect|incontin|retention)"
)
# To lack one of these is a complaint: "no appetite" does not deny "Loss of appetite".
_HEALTHY = (
    r"(?:(?:been|very|much|really|feel(?:ing)?|felt|have|had|got|any|an?|his|her|my) ){0,4}"
    r"(?:appetite|energy|strength|sense|smell|taste|feeling in|voice|sensation|sleep(?:ing|s)?"
    r"|slept|eat(?:ing|en)?|drink(?:ing)?(?! alcohol)|feed(?:ing)?|hungry|well|good|right|able"
    r"|enough|breath(?:e|ing)?|hear(?:ing)?|see(?:ing)?|vision|interest|desire|want(?:ing)?|like"
    r"|periods?|urine|pass(?:ed|ing)(?! (?:out|(?:any )?blood))|poo(?:ed|ing|p\w*)?|bowels?"
    r"|opened|control|balance|gaining|growing|keeping|tolerating|(?:him|her|my)self|pulses?"
    r"|moving|walking|talking|speaking|waking|healing|coping|respon(?:ding|sive|se))\b"
    rf"(?! (?:or \w+ )?{TROUBLE})(?!-sided| (?:upper|lower|sided))"
)
_STARTS = r"(?:^|(?<=[,.;:] )|(?<=[,\n]))"  # A clause starts here.
_PLANNED = r"(?:planned|scheduled|booked|ordered|offered|recommended|advised|due(?! to))"
_UNLESS_HEALTHY = rf"(?! {_HEALTHY})"
# At one place, the first that fits is taken. WORDS here are pseudo-triggers.
_CUES = [
    (
        Kind.AGAIN,  # "No fever until today".
        r"until|(?:but|then|and|now) (?:(?:it|has|have|is|now|then) ){0,3}(?:(?:c[ao]me )?back"
        rf"|returned|recurred|started again)(?:{_ENDS}|(?= (?:again|last|this|overnight)))",
    ),
    (
        Kind.AFFIRMED,  # "Has almost resolved".
        rf"(?:{_BE}|{_NOT} )(?:not|yet|nearly|almost|partly|partially|incompletely|mostly) "
        r"(?:yet |fully |completely )?(?:resolved|gone|stopped|settled|cleared)",
    ),
    (
        Kind.AFFIRMED,  # "Is not settling", "no better".
        rf"{_NOT} (?:resolv|gone|go(?:ing)? away|stopp|settl|improv|getting better)\w*{_SOON_ENDS}"
        rf"|(?:no|not any) (?:better|worse|different){_SOON_ENDS}",
    ),
    (
        Kind.BUT,  # What is denied is not the finding: "no relief from the pain".
        rf"(?:no|without|{_NOT}(?: had| been)?) (?:(?:any|much|real|significant|interval) ){{0,2}}"
        r"(?:(?:change|improvement|increase|decrease) (?:in|to|of) (?=his|her|the|my|\0)"
        r"|improvement|relie(?:f|ved)|help(?:ed|ing)?|respon\w+(?= to)|controlled|cause|source"
        r"|explanation|(?:worsening|progression|deterioration) (?:in|of)|deny|more than"
        r"|a?etiology|reason|doubt|only|just|know(?! (?:if|of))|stop(?:ped)?(?= [\w\0]|$))"
        r"|(?:no|without|partial|incomplete|(?:near|nearly|almost)[- ]complete) resolution of"
        r"|without (?:difficulty|incident|complications?)(?= and|,)",
    ),
    (
        Kind.FILLER,  # "Never had a headache this bad".
        r"never (?:had|felt|experienced|been)(?=[^.,;\n]{0,40} (?:this|so|such|before|until)\b)",
    ),
    (
        Kind.WORDS,
        r"(?:gram|triple|rh|rhesus)[- ]neg\w*|(?:mother|father) of|family (?:doctor|planning)"
        rf"|{TROUBLE}\w* with|in may|may \d+|allergic (?!to)\w+",
    ),
    (
        Kind.DOUBTED,  # "Colonoscopy was offered", "stroke prevention".
        rf"(?<=\0 )(?:{_BE}(?:{_PLANNED}|declined|refused|discussed){_SOON_ENDS}|risk(?! factor)"
        r"|prevention|prophylaxis|screening|work-?up|target|goal)",
    ),
    (
        Kind.DOUBTED,  # "Cannot be ruled out", "not assessed".
        rf"{_BE}(?:(?:{_NOT}|not yet|can ?not be|can't be|to be) (?:been )?(?:\w+ly )?"
        r"(?:ruled out|excluded|known|assessed|asked|checked|done|recorded|documented|confirmed"
        r"|sure)|(?:un|less |very )?likely|suspected|possible|a possibility|pending|unknown"
        rf"|unclear|uncertain|unsure|awaited|maybe|n/a){_SOON_ENDS}",
    ),
    (
        Kind.MAYBE,
        r"(?:(?:can ?not|can't|could not|unable to|to) )?(?:rule out|exclude)|r/o"
        rf"|{_NOT} (?:sure|think|believe)|would(?: not|n'?t) (?:say|call)"
        r"|possibl[ey]|possibility of|poss|probabl[ey]"
        r"|(?:un)?likely|suspect(?:ed|s)?|query|suspicio(?:n|us) (?:of|for)|questionable"
        r"|presum(?:ed|ably)|suggestive of"
        r"|question of|(?:may|might)(?: ?be| have)?|perhaps"
        r"|(?:could|would|will) (?:be|have|develop|get|represent|reflect|indicate)"
        r"|(?:at )?risks? (?:of|for)|whether"
        r"|(?:concern(?:s|ed|ing)?|worried|afraid) (?:for|about|that|re)"
        r"|unsure|doubt|consider(?:ing)?|prevent\w*|(?:evaluat|assess|screen|check)\w* for",
    ),
    (
        Kind.MAYBE,  # Plans and targets: "due for colonoscopy", "aim sats 94%".
        rf"{_PLANNED}(?: for)?(?= (?:an? )?\0)|plan(?= ?:)|(?:will|to) (?:start|need|undergo)"
        r"|(?:candidate|referred|waiting) for(?= an? )|awaiting|aim(?:ing)?(?: for)?|goal"
        r"|target(?= \0)|titrate|prn(?= \0)",
    ),
    (
        Kind.IF,
        r"(?:come back )?if|unless|in case|in the event"
        r"|should (?=\w+ develop|\0|he|she|they|you|the)"
        r"|(?:return|come back|(?:call|ring|phone)(?: \w+)?|seek \w+|watch(?: out)?|look out"
        r"|monitor|observe|prophylaxis|as needed|prn) (?:for|with|against)|safety[- ]?net\w*"
        r"|return precautions|(?:advised|warned|counsell?ed|educated|asked) (?:about|of|on|re"
        r"|regarding)|(?:can|may) cause|(?:side effect|risk)s? (?:includ\w+|such as)"
        r"|differentials?(?: diagnos[ie]s)?|ddx|(?:discussed|explained)(?= ?:)"
        r"|(?:told|advised|instructed) to report"
        r"|(?:instructions|advice|leaflet|education)(?: given)? (?:about|on|re|regarding|for)",
    ),
    (
        Kind.GONE,  # "Has cleared up", "was not seen", "pain-free".
        rf"(?:{_BE}(?:(?:completely|fully|totally) )?(?:resolved|recovered|gone(?: away)?(?! on)"
        r"|went away|stopped|settled(?: down)?|cleared(?: up)?|subsided|ceased|disappeared"
        r"|absent|excluded|ruled out(?! for (?:an? )?(?:\w+ )?\0))"
        rf"|(?:{_NOT}|{_BE}no longer) (?:been )?(?:present|seen|reported"
        rf"|noted|{_FINDS}|evident|apparent|visible|palpable|heard|an issue))(?: completely)?"
        rf"{_SOON_ENDS}|{_BE}(?:denied|none|nil|free){_ENDS}|(?<=-)free|(?<=\0 )free{_SOON_ENDS}",
    ),
    (Kind.DENIES, rf"{_STARTS}neg(?:ative)?(?= ?:)"),  # "Negative: fever, rash".
    (Kind.NOT, rf"{_STARTS}neg(?:ative)?(?= \0)|zero(?= \0)"),
    (
        Kind.NEGATIVE,  # Also in a row of results: "strep neg flu pos".
        rf"{_BE}(?:negative|neg|{_NOT} detected|undetected)(?:{_SOON_ENDS}(?! for \D| with re)"
        r"|(?= \0|(?: [a-z]+){1,3} (?:neg|pos)))",
    ),
    (Kind.NEGATIVE, rf"(?<=\0 )(?:(?:test|antibody|screen) )?{_BE}non-?reactive"),
    (Kind.AFFIRMED, rf"{_BE}(?:present|positive|pos|yes|persists|ongoing|continues){_ENDS}"),
    (Kind.THEIRS, rf"(?<=\0 ){KIN}{_ENDS}"),  # "Has a 12 year old son".
    (Kind.THEIRS, rf"(?:runs? |run )?in {_OWNER}{KIN}(?! (?:car|house|home))"),
    # A relative who tells, brings or lives with is not who is ill.
    (
        Kind.PATIENT,
        rf"{_OWNER}{KIN} (?:also |has )?(?:{_REPORTS}(?! (?:having|(?:a )?history|her own))"
        r"|br(?:ings|ought)(?: \w+)?(?: in)?|(?:is )?(?:concerned|worried)(?= about| as))"
        r"|(?:by|per|according to|bib"
        r"|(?:lives|here|in|attend\w+|seen|came|comes|arrived|present\w+)"
        rf" (?:with|w/)) {_OWNER}{KIN}(?! who)|{_OWNER}{KIN}(?= den[iy])",
    ),
    (
        Kind.RELATIVE,
        rf"family (?:history|hx)(?: of)?|f/?hx?|fmhx?|{_OWNER}{KIN}"
        r"|(?:no|some|every) ?(?:one|body)|others|contact with|exposed to|exposure to|outbreak of"
        r"|[mp]aternal(?= \0)",
    ),
    (
        Kind.ALLERGY,
        r"(?:allerg(?:ic|y|ies)|intolerant|intolerance) (?:to|of)|allerg(?:y|ies)(?= ?:)",
    ),
    (
        Kind.DENIES,  # Also "no radiographic evidence of".
        r"den(?:ies|ied|y|ying)|(?:tested )?neg(?:ative)?s? (?:for|of|as far as|with re\w+ to)"
        r"|free (?:of|from)"
        rf"|absence of|fail(?:s|ed) to {_FINDS}|(?:unable to|cannot) {_FINDS}(?= any| \0)|neither"
        r"|rule[sd] out(?: for)?|exclude[sd]|resolution of|(?:pertinent )?negatives"
        rf"|unremarkable for|at no (?:time|point)|{_NOT} meet (?:the )?criteria for"
        rf"|{_NOT} (?:diagnostic|significant|suggestive|indicative|consistent) (?:of|for|with)"
        r"(?= (?:an? )?(?:\w+ )?\0)"
        r"|(?:nothing|(?:no|without)(?: (?!family)\w+){0,2} (?:evidence|signs?|suggestion|history"
        r"|hx|complaints?|findings?|symptoms|reports?|episodes?|recurrence|return))"
        r"(?: is seen| [io]n th(?:e|is) \w+)? (?:of|for|to suggest|to support|suggesting"
        r"|suggestive of)",
    ),
    (
        Kind.NO,
        r"(?:no longer|no more|no|nil(?! by)|without|w/o|absent|resolved|stopped|quit"
        rf"|lack of|lacks(?= any)|used to){_UNLESS_HEALTHY}"
        r"|sans|pas de|kein(?:e[nr]?)?|ohne|sin|sem|geen",
    ),
    (
        Kind.NO,  # "Doesn't have", "has not noticed".
        rf"{_NOT} (?:have|had|got|having|experienc\w+|report\w*|notic\w+|complain\w* of|{_FINDS}"
        r"|(?:see|hear)(?= (?:any|an?) \0)|(?:been )?associated with|accompanied by"
        rf"|(?:appear|seem) to (?:be|have)(?: in)?){_UNLESS_HEALTHY}",
    ),
    (Kind.NOT, rf"{_NOT}{_UNLESS_HEALTHY}|non(?=[- ]\0)|(?:declined|refused)(?= \0)"),
    (
        Kind.TIME,  # "For the last 3 days", "2/52", "x3d", "since Monday".
        r"(?:(?:for|since|over|x|in|from|started|began) ?)?(?:the )?(?:(?:last|past|about) )?"
        rf"(?:{_AMOUNT}[ -]?{_UNIT_OF_TIME}(?![ -]old)|\d+/(?:7|52|12))(?: ago| history of| of)?"
        rf"|(?:for |x ?)\d+ ?[dhw]|(?:(?:since|from|on|started|began) )?(?:{_DAY}"
        r"|(?:this|last) (?:morning|am|afternoon|evening|night|week|month|year))|recently|lately"
        r"|overnight",
    ),
    (
        Kind.PATIENT,
        r"(?:the )?(?:patient|pt)(?:'s)?|i(?:'m|'ve)?|present(?:s|ed|ing)(?: with)?|c/o|p/w"
        r"|(?:him|her|my)self",
    ),
    (Kind.PRONOUN, r"(?:he|she|they)(?:'s|'ve|'re)?"),
    (
        Kind.BUT,
        r"but|however|al?though|though|yet|except(?: for)?|apart from|aside from|other than"
        r"|besides|just|only|still|whereas|positive for|pos for|now|then|plus|instead",
    ),
    # What a denied sign would have shown is denied with it.
    (Kind.OR, rf"(?:{_BE}(?:seen|present|noted|identified) )?to (?:suggest|indicate)"),
    (
        Kind.VERB,
        rf"has|have|had|is|are|was|were|am|does|did|got|{_REPORTS}(?<!feel)(?<!feels)|who|which"
        r"|complain(?:s|ed|ing)(?: of)?|endorses|admits?(?: to)?|developed|also"
        r"|(?:show|reveal|demonstrat)(?:e?s|ed|ing)",
    ),
    (
        Kind.LINK,
        r"with|w/|for|since|after|because(?: of)?|due to|secondary to|despite|when(?: i\b)?|while"
        r"|before|during|following|from",
    ),
    (Kind.AND, r"and|as well as"),
    (Kind.NOT, r"nor(?= (?:was|is|does|did|has)\b)"),
    (Kind.OR, r"n?or|and/or|vs\.?|versus"),
    (
        Kind.FILLER,
        r"an?|the|any|my|his|her|their|of|to|in|on|at|it(?:'s)?|that|there(?:'s)?|been|having"
        r"|known|other|further|associated|currently|(?:history|hx|signs?|evidence) of|h/o|e\.g\."
        r"|i\.e\.|(?:dr|mrs?|ms|approx)\.",
    ),
]
_TICK = r"(?:\(\+\)|\+{1,4}|[(\[]x[)\]]|[☑☒✅✓✔]\ufe0f?)"
_CROSS = r"(?:\(-\)|\[ ?\]|\( \)|[☐❌✗✘]\ufe0f?)"
_YES = rf"(?:\b(?:yes|y)\b|{_TICK})"
_NO = rf"(?:\b(?:no|n)\b|{_CROSS}|-(?![\w\0]))"
# In a row that ends with an answer, each answer follows its finding: "fever no cough yes".
_ROW_ENDS = rf"(?=(?> ?(?:\0++|[a-z]++(?: [a-z]++)??) ?(?:{_YES}|{_NO})){{0,12}}{_ENDS})"
_NO_WORD = (
    r"(?:no|n|0(?![.,/]\d)|(?:none|nil)(?: heard| seen| noted| reported)?|false|denie[sd]|absent"
    r"|never|not really)"
)
# A form's next label may follow on the same line. "GI: no nausea Resp: cough" has no answer.
_ANSWER_ENDS = rf"(?:{_ENDS}|(?= (?:\0+|[\w ]{{1,40}}) ?:))"
_OWN_LINE = r"[:?]? ?\n ?(?:a: ?)?"


def _boxes(yes: str, no: str) -> str:
    return rf"[:?]? ?(?:{yes} ?yes {no} ?no\b|\byes ?{yes} no ?{no})"


# The answers of a form. They are tried before the cues, since "no" is in both.
_ANSWERS = [
    # Left blank: "Fever: yes/no", "Fever: ____".
    (
        Kind.DOUBTED,
        r"(?::? |:|\b)(?:y(?:es)? ?/ ?no?|n/a)\b(?!/)|(?<=\0): ?(?=$|\n.{1,40}: ?(?:\n|$))",
    ),
    # Two boxes: "Fever ☐ Yes ☒ No", "Fever: yes ☒ no ☐".
    (Kind.GONE, _boxes(_CROSS, _TICK)),
    (Kind.AFFIRMED, _boxes(_TICK, _CROSS)),
    (Kind.DOUBTED, _boxes(_CROSS, _CROSS)),
    # A row: "cough (+) fever (-)".
    (Kind.GONE, rf"(?<=\0) ?{_NO}{_ROW_ENDS}"),
    (Kind.AFFIRMED, rf"(?<=\0) ?{_YES}{_ROW_ENDS}"),
    (
        Kind.GONE,
        rf"(?:[:=?]|- |\() ?{_NO_WORD}{_ANSWER_ENDS}|(?<=\0): ?{_NO_WORD}(?= [\w\0 ]{{1,60}}:)",
    ),
    (Kind.GONE, rf"(?<=\0): ?(?:-(?:ve)?|–|neg\b){_ANSWER_ENDS}"),
    (Kind.AFFIRMED, rf"(?<=\0): ?(?:\++(?:ve)?|pos\b){_ANSWER_ENDS}"),
    (Kind.OR, r"(?<=\0)\+(?=\0)"),  # As the stroke of "N/V".
    (Kind.AFFIRMED, rf"[:=?] ?(?:yes|y)(?:{_ENDS}|(?= [\w\0 ]{{1,60}}[:?]))"),
    # On the next line: "Any cough?\nA: No".
    (Kind.GONE, rf"{_OWN_LINE}(?:no|n|none)(?=[ .]*(?:\n|$))"),
    (Kind.AFFIRMED, rf"{_OWN_LINE}(?:yes|y)(?=[ .]*(?:\n|$))"),
    (Kind.GONE, r"(?<=\0):? ?(?:x ?0|0 ?(?:/|out of) ?10)(?!\.?\d)"),  # "Headache 0/10".
]
# These need no space around them.
_SIGNS = [
    (Kind.GONE, rf"{_CROSS}(?! ?[\w\0])|なし"),
    (Kind.AFFIRMED, r"\+{1,4}(?:ve)?(?! ?[\w\0])"),
    (Kind.THEIRS, rf"\({_OWNER}{KIN}\)|(?<=\0 )[-–—] {_OWNER}{KIN}{_ENDS}"),
    (Kind.DENIES, r"-ve for\b"),
    (Kind.NOT, rf"{_STARTS}-ve(?= [\w\0])"),
    (Kind.BUT, rf"{_STARTS}\+ve(?: for)?(?= [\w\0])"),
    (Kind.NEGATIVE, r"-ve\b"),
    # "+fever -cough", and the "°fever" of British notes.
    (Kind.NOT, rf"{_CROSS}|ø|(?<=[\w\0,] )-(?=[a-z\0])|(?<!\d)°(?=\0)|{_STARTS}0(?= \0)"),
    (Kind.NOT, r"(?<=, )-(?= \0)"),  # "+ nausea, - vomiting".
    (Kind.NO, r"(?:没有|否认|未见|无|無|没|不)(?!力|食欲|胃口|精神|适|舒服)"),
    (Kind.RELATIVE, r"家族史|母亲|父亲"),
    (Kind.DOUBTED, r"(?<=[\w\0])\?"),
    (Kind.MAYBE, r"\?"),
    (Kind.LINE, r"\n\s*(?:-(?!ve\b)|[*•·]|\d+[.)] )?"),
    (Kind.STOP, r"[.]++(?!\d)|[;!。|]"),
    (Kind.COLON, r":|(?<= )-+(?= )|[–—]"),
    (Kind.BUT, rf"{_TICK}|但是?"),
    (Kind.COMMA, r",(?!\d)|[、()]"),
    (Kind.AND, r"&|和"),
    (Kind.OR, r"(?<!\d)/(?!\d)(?![a-z]\b)|或"),
]


def _any_of(cues: list[tuple[Kind, str]]) -> str:
    """With one group for each, so that the group's number gives its kind."""
    return "|".join(f"({pattern})" for _, pattern in cues)


KINDS = [kind for kind, _ in (*_ANSWERS, *_CUES, *_SIGNS)]
_WHOLE_WORDS = rf"(?<![\w\0'])(?:{_any_of(_CUES)})(?:(?<=[ .])|(?![\w\0']))"
CUE = re.compile(f"{_any_of(_ANSWERS)}|{_WHOLE_WORDS}|{_any_of(_SIGNS)}")
