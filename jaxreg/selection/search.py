"""Validate the automatic grid, and extend it for as long as a λ beyond its ends could do better."""

import warnings

import numpy as np

from jaxreg.selection.grid import automatic_grid
from jaxreg.selection.headroom import affordable, headroom
from jaxreg.selection.study import Study
from jaxreg.selection.validation import Validation, indices, joined, validate
from jaxreg.solvers.certificate import CONVERGED, ILL_CONDITIONED, MAX_STEPS, ConvergenceWarning

WORTHWHILE = 0.005  # the share of the best loss that an extension must be able to gain
# The decades of each extension in turn. Most need one, and float64 resolves nothing past the last.
DECADES_DOWN, DECADES_UP = (1, 2, 4, 4, 4, 4, 4), (1, 2, 4)
PER_DECADE = 10  # values of λ in an extension, between which the loss changes little
SEPARATED = 1e-3  # of the bias-only log-loss: below this a loss falls for ever, to no purpose
OUT_OF_REACH = 0.5  # of the best certified loss
HELD_OUT_MARGIN = 2.0  # held-out rows may gain this many times what the training rows do


def search(study: Study) -> Validation:
    """`n_lams` fits that span the best λ. No λ is fitted twice."""
    count = study.options.n_lams
    first = validate(study, automatic_grid(study.plan, count))
    if count == 1:
        return first
    found = _deepened(study, first)
    for decades in DECADES_UP:
        if not _gains_above(study, found):
            break
        found = joined(_extension(study, found, _beyond(found.lams[0], decades)), found)
    if found is first:
        return first
    _warn_if_out_of_reach(found)
    return _thinned(study, found, first)


def _warn_if_out_of_reach(found: Validation) -> None:
    """An extension's failures are dropped, but not in silence if they predict far better."""
    if found.loss is None:
        return
    better = np.isin(found.status, (MAX_STEPS, ILL_CONDITIONED)) & (
        found.loss < OUT_OF_REACH * _least(found, found.loss)
    )
    if (better & (found.loss > 0)).any() and (found.status == CONVERGED).any(axis=0).all():
        warnings.warn(
            f"λ = {found.lams[better.any(axis=1)][0]:.3g} and below predict far better than the "
            "chosen λ, but float64 cannot certify them: centre the columns, or lower the degree",
            ConvergenceWarning,
            stacklevel=6,
        )


def _deepened(study: Study, found: Validation) -> Validation:
    for decades in DECADES_DOWN:
        if not _gains_below(study, found):
            return found
        found = joined(found, _extension(study, found, _beyond(found.lams[-1], -decades)))
        if (found.status[-1] != CONVERGED).all():
            break
    # Where a penalised solver runs out of digits, the unpenalised fit may still have them.
    if found.final.problem.tall and affordable(found.final.problem):
        found = joined(found, _extension(study, found, np.zeros(1)))
    return found


def _beyond(end: float, decades: int) -> np.ndarray:
    """Falling λ for so many decades above `end`, or below it if negative."""
    return np.sort(end * np.logspace(0, decades, abs(decades) * PER_DECADE + 1)[1:])[::-1]


def _extension(study: Study, found: Validation, lams: np.ndarray) -> Validation:
    return validate(study, lams, np.inf if found.loss is None else _least(found, found.loss))


def _gains_below(study: Study, found: Validation) -> bool:
    """Whether a smaller λ could beat the best so far. The cheapest evidence is asked first.

    The held-out loss can fall from its last value by little more than the training loss still can:
    by a like amount, or by a like share, since overfitting is in proportion to what is unexplained.
    """
    problem, last = found.final.problem, found.final.path.at(slice(-1, None))
    train, validated = _pooled(study, found.train_loss), found.loss is not None
    loss = train if found.loss is None else _pooled(study, found.loss)
    best = _least(found, loss)
    if validated and study.options.score is not None:  # whose best may lie where the loss is poor
        best = np.maximum(best, loss[indices(study, found)[0], np.arange(len(best))])
    # No fit is certified finely enough to show a smaller gain.
    resolution = problem.tol ** (2 if problem.loss.quadratic else 1) * abs(train[0])
    needed = loss[-1] - best + np.maximum(WORTHWHILE * abs(best), resolution)
    needed[(found.status[-PER_DECADE:] != CONVERGED).all(axis=0)] = np.inf
    if problem.loss.classifies:
        needed[best < SEPARATED * train[0]] = np.inf

    if validated and (_still_to_fall(found.lams, loss, power=1) > needed).any():
        return True
    interpolates = problem.n >= problem.m - 1  # so the training loss may fall to 0 to no purpose
    if interpolates and not validated:
        return False
    by_amount = needed / HELD_OUT_MARGIN
    if validated and (_still_to_fall(found.lams, train, power=2) > by_amount).any():
        return True
    positive = (train[-1] > 0) & (loss[-1] > 0)  # a loss of the user's need not be
    by_share = np.where(positive & (not interpolates), needed * train[-1] / loss[-1], np.inf)
    needed = np.minimum(by_amount, by_share)
    if not (affordable(problem) and (needed < np.where(positive, train[-1], np.inf)).any()):
        return False
    return bool((_pooled(study, headroom(problem, last, local=validated)) > needed).any())


def _gains_above(study: Study, found: Validation) -> bool:
    """Whether the bias alone beats every λ, as when some fold keeps a feature at the largest."""
    if found.loss is None or found.baseline is None:
        return False
    loss, plain = _pooled(study, found.loss), _pooled(study, found.baseline)
    best = _least(found, loss)
    moving = loss[0] != loss[1]  # free features keep the limit away from the bias alone
    return bool((moving & (best - plain > 2 * WORTHWHILE * abs(best))).any())


def _still_to_fall(lams: np.ndarray, loss: np.ndarray, *, power: int) -> np.ndarray:
    """If the loss nears its limit as this power of λ, judged by the grid's last halving of λ."""
    before = max(int((lams >= 2 * lams[-1]).sum()) - 1, 0)
    return (loss[before] - loss[-1]) / ((lams[before] / lams[-1]) ** power - 1)


def _thinned(study: Study, found: Validation, first: Validation) -> Validation:
    """As many λ as `first` has, evenly spread, over its range and to a decade past the best."""
    count, lams = len(first.lams), found.lams
    best = indices(study, found)[0]
    within = (first.lams[-1] <= lams) & (lams <= first.lams[0])
    if within[best].all():
        return first
    span = np.append(first.lams[[0, -1]], np.outer(lams[best][lams[best] > 0], [1, 0.1]))
    spanned = (span.min() <= lams) & (lams <= span.max())
    wanted = within | (spanned & (found.status == CONVERGED).all(axis=1))
    wanted[best] = True
    kept = np.flatnonzero(wanted)
    votes = np.bincount(best, minlength=len(lams))
    while len(kept) > count:
        # Drop the λ that leaves the narrowest gap: an end or a target's best only if all are such.
        gaps = np.log(lams[kept[:-2]] / lams[kept[2:]]).round(9)
        order = np.lexsort([np.concatenate([[np.inf], gaps, [np.inf]]), votes[kept]])
        kept = np.delete(kept, order[0])
    return found.at(kept)


def _least(found: Validation, loss: np.ndarray) -> np.ndarray:
    return loss.min(axis=0, where=(found.status == CONVERGED) & ~np.isnan(loss), initial=np.inf)


def _pooled(study: Study, values: np.ndarray) -> np.ndarray:
    """Targets that a penalty joins share one λ, and so their mean."""
    if not study.penalty.joint:
        return values
    return np.broadcast_to(values.mean(axis=-1, keepdims=True), values.shape)
