"""What the trials came to between them: what they reached, what they left, and whether they proved enough."""

from gradlet.tools.verify.samples import live_classes
from gradlet.tools.verify.subject import Subject

_NAMED = 6


def summarise(subject: Subject) -> None:
    verdict = subject.verdict
    if verdict.has_failed:
        return
    for (what, name), count in verdict.kinks.items():
        if count > 2 and (what, name) not in verdict.clean:
            verdict.fail(what, f"{name!r} never agreed with NumPy, except within the reach of a kink")
    if not any(what == "outputs" for what, _ in verdict.worst):
        verdict.fail("outputs", "none was compared, since no sample gave finite ones; give real samples with --data")
    _note_functions(subject)
    _note_branches(subject)
    if subject.folder.trained_count:
        _note_classes(subject)
    if subject.design.state.trained:
        _note_gradients(subject)
    _note_measures(subject)


def _note_functions(subject: Subject) -> None:
    verdict = subject.verdict
    left = [f"{subject.folder.name}_{function}" for function in subject.functions if function not in verdict.called]
    verdict.reached.insert(0, f"{len(subject.functions) - len(left)} of {len(subject.functions)} functions")
    if left:
        verdict.skipped.append(
            ", ".join(left) + ("" if subject.has_flash else ": the board has no room to mimic flash")
        )


def _note_branches(subject: Subject) -> None:
    verdict, coverage = subject.verdict, subject.coverage
    for kind, words in (("clamps", "bounds of clamps"), ("saturation", "ends of integer ranges")):
        reached, goals = coverage.count(kind)
        if goals:
            verdict.reached.append(f"{reached} of {goals} {words}")
    if coverage.lacks("clipping"):
        verdict.skipped.append("clipping, since no gradient was large enough")
    elif coverage.count("clipping")[0]:
        verdict.reached.append("clipping")


def _note_classes(subject: Subject) -> None:
    terms = enumerate(subject.sampler.terms)
    labels = {(n, label) for n, term in terms if term.kind.target == "label" for label in range(live_classes(term))}
    if labels:
        subject.verdict.reached.append(f"{len(labels & subject.labels):,} of {len(labels):,} classes")


def _note_gradients(subject: Subject) -> None:
    verdict, names = subject.verdict, subject.names[: len(subject.design.state.trained)]
    zero = [name for name in names if ("gradients", name) not in verdict.proven]
    if len(zero) == len(names):
        verdict.fail("gradients", "all were zero on every sample, so nothing is proved; give real samples with --data")
    elif zero:
        more = f" and {len(zero) - _NAMED} more" if len(zero) > _NAMED else ""
        verdict.skipped.append(f"the gradients of {', '.join(map(repr, zero[:_NAMED]))}{more}: zero on every sample")


def _note_measures(subject: Subject) -> None:
    verdict, solved = subject.verdict, subject.names[:1] if subject.folder.is_one_pass else []
    if any(("updates", name) not in verdict.proven for name in solved):
        verdict.fail("updates", "no made-up samples gave a head to compare; give real samples with --data")
    if subject.folder.recipe.get("novelty") and ("outputs", "novelty") not in verdict.worst:
        verdict.skipped.append("the score of novelty, since no samples set a threshold")
