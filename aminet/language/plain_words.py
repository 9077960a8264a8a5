"""Words that are known not to change whose a finding is, or whether it is there."""

import re

# They narrow no denial either, as "severe" does.
_NEUTRAL = """
recent current new significant gross obvious apparent active specifically presently actually really
feel felt feeling like such including problems trouble difficulty issues with this time point
"""
_HOW_BAD = """
mild moderate severe slight bad intermittent constant ongoing occasional frequent persistent
recurrent continued continuous lingering worse worsening worsened increased increasing progressive
progressively sudden gradual acute chronic onset some very v quite bit little lots lot much more
low high grade subjective general generalised generalized marked extreme extremely terrible awful
profuse primarily mainly mostly especially occasionally frequently often usual than
"""
_WHAT_KIND = """
sharp dull burning crushing stabbing throbbing pounding cramping crampy colicky aching pleuritic dry
wet moist chesty barking barky hacking productive nonproductive non watery bloody green yellow brown
clear thick loose bilious audible expiratory exp nocturnal exertional shaking tender migraine
"""
_WHERE = """
left right l r lt rt bilateral bilat sided side central frontal upper lower mid diffuse localised
localized epigastric suprapubic periumbilical substernal global throughout radiating radiates
radiation sputum arm jaw back flank groin neck shoulder leg legs chest abdomen
"""
_WHEN = """
exertion rest movement walking standing lying eating meals inspiration breathing swallowing activity
morning am pm night nights evening daily off all day days weeks months yest mins arrival triage home
episode episodes times once twice multiple several few x about approximately approx duration
"""
_TELLING = """
started began start begun feels feverish experiencing experienced experiences getting gets
developing continues continue suffering reporting comes come came coming brought bib biba attends
attended seen referred admitted here office clinic ed er emergency room department hospital
evaluation evaluated follow up followup visit ambulatory complaint complaints
complain describes described noticed noticing reported along chief symptoms sx as
well otherwise either
"""
_WHO = """
pleasant year years old yo y o yr yrs male female man woman boy girl gentleman lady child m f white
black caucasian african american hispanic asian handed
"""
NEUTRAL = frozenset(_NEUTRAL.split())
GRADING = frozenset(f"{_HOW_BAD}{_WHAT_KIND}".split())
DESCRIBING = GRADING | frozenset(f"{_WHERE}{_WHEN}{_TELLING}{_WHO}".split())
# Under any other heading, a finding may be past, planned or someone else's.
HEADINGS = re.compile(
    r"(?:(?:cc|pc|hpc|hpi|ros|s|o|o/e|sx|symptoms?|subjective|triage|obs|vitals?|exam\w*|today|gen"
    r"|general|constitutional|h?e?ent|eyes|ears|nose|throat|head|neck|chest|lungs|abd\w*|g[iu]t?"
    r"|resp\w*|pulm\w*|cardi\w+|cvs?|gastro\w+|genito\w+|urinary|neuro\w*|cns|msk|musculo\w+|skin"
    r"|(?:chief|presenting) complaint|systems?|positives?|assoc\w*|endo\w*|psych\w*|hem\w+"
    r"|ophthal\w+|extremities|heart|integument\w*|lymph\w*)\b\W*)+"
)
