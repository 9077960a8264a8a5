"""What an analyst needs in order to write a feed's aliases."""

from collections.abc import Collection, Iterator

from aminet.codes import BIRTH, matcher
from aminet.findings.summariser import Summariser
from aminet.model.manifest import Manifest
from training.options import RunOptions
from training.running.quiet import USUAL, shares_of
from training.sources.feed import Feed

MOST_NAMED = 100


def unmatched(
    feed: Feed, present: Collection[str], manifest: Manifest, options: RunOptions
) -> Iterator[str]:
    """`present` are all the events' codes. No diagnosis is named: it may be one patient's."""
    history, is_dropped = manifest.vocabulary.history, matcher(options.drop)
    assert history is not None
    summariser, is_studied = Summariser(history, options.aliases), matcher(options.studied_codes)
    met = {concept.name for concept in map(summariser.concept, present) if concept}
    strange = [
        f"{code} ({words})" if words and words != code else code
        for code, words in sorted(feed.codes.items())
        if not (summariser.concept(code) or is_studied(code) or is_dropped(code))
    ]
    if strange:
        more = f" and {len(strange) - MOST_NAMED:,} more" * (len(strange) > MOST_NAMED)
        yield (
            f"The model does not know these codes of the feed: {', '.join(strange[:MOST_NAMED])}"
            f"{more}. Give any that it should under [aliases], and others in --drop."
        )
    met |= {history.age.name} if history.age and BIRTH in present else set()
    shares = shares_of(manifest, [c for c in history.concepts if c.kind != "symptom"])
    lacking = [n for n, share in shares.items() if share >= USUAL and n not in met]
    clocks = {concept.name for concept in history.concepts if concept.is_clock}
    if lacking := [name for name in lacking if not (is_dropped(name) or name in clocks)]:
        yield f"These usual findings of the model never arrive in the feed: {', '.join(lacking)}."
