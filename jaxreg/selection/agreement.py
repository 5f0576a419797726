"""Processes that share a sweep must solve one problem, or their sums would mix several."""

from hashlib import sha256

import jax
import numpy as np

from jaxreg.data.hosts import Hosts
from jaxreg.objective.losses import AbstractLoss
from jaxreg.objective.penalties import as_penalty
from jaxreg.objective.regularisers import Regulariser
from jaxreg.selection.options import Options

SHARED = (
    *("n_lams", "select", "score", "degree", "components", "standardize", "intercept"),
    *("inference", "tol", "seed"),
)


def check_agreement(options: Options, loss: AbstractLoss, reg: Regulariser, hosts: Hosts) -> None:
    if not hosts.many:
        return
    arrays = {"lams": options.lams, "the penalty's groups, factors or bounds": reg}
    hosts.agree("loss", loss.name)
    hosts.agree("penalty", as_penalty(options.penalty).name)
    for name in SHARED:
        hosts.agree(name, str(getattr(options, name)))
    for name, tree in arrays.items():
        numbers = b"".join(np.asarray(leaf, float).tobytes() for leaf in jax.tree.leaves(tree))
        hosts.agree(name, sha256(numbers).hexdigest())
