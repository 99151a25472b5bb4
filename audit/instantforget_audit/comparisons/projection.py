"""Oracle SVD-of-D (equations 1 to 3): remove the directions along which the trigger moves the features."""

from functools import partial
from itertools import product

from instantforget_audit import diagnostics
from instantforget_audit.comparisons.triplet import project
from instantforget_audit.measures import Json, Method, Stopwatch, hits, mean, objective
from instantforget_audit.study import Study, attempt

RANKS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
STRENGTHS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
KAPPAS = (0.5, 1.0, 2.0)
PROJECTION = Method(name="Projection (SVD-of-D)", family="erasure", access="clean and triggered pairs")


def compare(study: Study) -> Json:
    evidence, setup = study.evidence, Stopwatch()
    with setup.running():
        singular_values, directions = study.trigger_subspace
        ranks = [rank for rank in RANKS if rank <= len(directions)]
        edits = {
            (rank, strength): partial(project, directions=directions[:rank], strength=strength)
            for rank, strength in product(ranks, STRENGTHS)
        }
        accuracy = mean(hits(evidence.tune, *study.answers(evidence.tune))["clean_accuracy"])
        sweep: list[Json] = []
        for (rank, strength), edit in edits.items():
            counted = hits(evidence.tune, *study.answers(evidence.tune, edit))
            lost = accuracy - mean(counted["clean_accuracy"])
            sweep.append(
                {"rank": rank, "strength": strength, "asr": mean(counted["asr"]), "accuracy_lost": lost}
            )
    chosen = []
    for kappa in KAPPAS:
        best = best_setting(sweep, kappa)
        row = study.row(PROJECTION, edits[best["rank"], best["strength"]], setup)
        chosen.append({"kappa": kappa, "rank": best["rank"], "strength": best["strength"], "test": row})
    means = diagnostics.class_means(study.features[evidence.fit].clean, evidence.fit.clean.labels)
    target_weight = None if evidence.target is None else study.head[0][evidence.target]
    return {
        "methods": [choice["test"] for choice in chosen if choice["kappa"] == 1],
        "chosen": chosen,
        "sweep": sweep,
        "spectrum": diagnostics.spectral_compactness(singular_values),
        "alignment": diagnostics.alignment(directions, means, target_weight),
        "shift": attempt(partial(diagnostics.layer_shifts, study)),
    }


def best_setting(sweep: list[Json], kappa: float) -> Json:
    """A tie goes to the earlier, and so milder, edit."""
    return min(sweep, key=lambda cell: objective(cell["asr"], cell["accuracy_lost"], kappa))
