"""jaxreg beside glmnet on real problems drawn at random: `python -m benchmarks.survey SEED`.

To profile one of them:

    (drawn,) = problems(seed, [number])
    jaxreg.sweep(drawn.X, drawn.y, **drawn.options)
"""

from benchmarks.survey.draw import problems

__all__ = ["problems"]
