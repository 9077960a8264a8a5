"""What an analyst should hear about a cohort before trusting a model trained on it."""

from service.inference.encoding.encoder import Encoder
from service.inference.findings.aliases import stray_aliases
from service.parsing.errors import listed
from training.data.cohort import Cohort
from training.data.doubts import doubts
from training.data.duplicates import repeats
from training.data.folds import same_bags
from training.data.history.reach import reach_cautions
from training.data.io.gather import VARIES
from training.data.leakage import leaks
from training.data.sample_size import sample_size_cautions


def cautions(cohort: Cohort) -> list[str]:
    vocabulary, bags = cohort.vocabulary, cohort.bags
    found = [*leaks(cohort), *cohort.labels.cautions()]
    found += [*sample_size_cautions(cohort), *cohort.notes, *doubts(cohort)]
    found += reach_cautions(vocabulary)
    if slips := cohort.encoded.implausible(cohort.table):
        found.append(
            f"{len(slips):,} rows have an impossible value, which counts as not recorded. The "
            f"first is {cohort.table.place(min(slips))}: {slips[min(slips)]}"
        )
    if len(cohort.lasting_exclusions) < len(cohort.options.exclude):
        found.append(
            "A version stores no rule of --exclude that may name a patient. Give it again to "
            "`evaluate` and to `fit --from`."
        )
    events = Encoder(vocabulary).summariser
    names = {
        a: name for a, name in vocabulary.aliases.items() if not (events and events.concept(a))
    }
    found += stray_aliases(names, vocabulary)[:12]
    for name, reason in cohort.columns_left_out.items():
        if "identifiers" in reason:
            hint = "" if cohort.options.id else " If it is the patient, name it with --id."
            found.append(f"{name!r} looks like {reason}, and was left out.{hint}")
    if varying := [name for name, reason in cohort.columns_left_out.items() if reason == VARIES]:
        found.append(
            f"{listed(varying)} differ between a patient's rows, and were left out. If one lists "
            "findings, name it with --symptoms. If the rows are visits, use --encounter."
        )
    is_one_visit = not (cohort.options.encounter or cohort.options.date)
    unnamed = cohort.table.records["id"].is_null().to_numpy()
    if copies := int(repeats(cohort.groups)[unnamed].sum()):
        found.append(
            f"{copies:,} of {len(cohort):,} rows have exactly another row's findings, and stay in "
            "its fold. If you know that they are copies of one record, use --drop-duplicates. If "
            "they are different patients, name the patient with --id."
        )
    elif copies := int(repeats(cohort.groups, same_bags(bags), cohort.y).sum()) * is_one_visit:
        found.append(
            f"{copies:,} rows repeat the findings and label of their patient's other rows. If they "
            "are copies, use --drop-duplicates."
        )
    return found
