"""Refuses, before any pass over the rows, what could not be held."""

from jaxreg.data.checks import refuse_beyond_memory
from jaxreg.runtime import sizes
from jaxreg.selection.options import Options
from jaxreg.solvers.problem import Problem


def refuse_too_large(problem: Problem, options: Options, *, by_row: bool) -> None:
    reg, n, k, order = problem.reg, problem.n, problem.outputs, min(problem.m, problem.n)
    unpenalised = options.lams is not None and not options.lams.all()
    bounded = reg.entrywise and not reg.ridge and not reg.sparse
    for needed, size, what, advice in [
        (unpenalised, order, "λ = 0", "use λ > 0"),
        (options.components, order, "components", "leave it out"),
        (options.inference, order if problem.is_ridge else k * n, "inference", "leave it out"),
        (by_row and not reg.sparse, k * (n if bounded else order), 'cv="loo"', "use folds"),
        (not reg.selects, k * n, "a Penalty of your own", "use fewer features"),
    ]:
        if needed:
            sizes.refuse_beyond(size, what, advice)

    count = options.n_lams if options.lams is None else len(options.lams)
    size = count * problem.targets * k * n
    paths = 2 + min(
        len(problem.folds), problem.job.cores
    )  # the result, a copy, and those under way
    refuse_beyond_memory(
        8 * paths * size, f"a path has {size:,} coefficients. Use fewer λ: with {count:,} it"
    )
