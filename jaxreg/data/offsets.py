"""An exposure that was passed as the offset, in place of its logarithm."""

import numpy as np

from jaxreg.data.hosts import ALONE, Hosts

# Offsets this far apart make one row's mean 22,000 times another's, which y would have to show.
WIDE_RANGE = 10.0


def refuse_raw_exposure(
    y: np.ndarray, offset: np.ndarray, weights: np.ndarray, hosts: Hosts = ALONE
) -> None:
    """For the log link, y (m, targets) and an offset (m, 1 or targets).

    An offset is taken for an exposure if it is never negative, spans a wide range, and explains y
    worse than no offset does, by the Poisson likelihood at the best bias.
    """
    used = (weights > 0)[:, None]
    low = hosts.stack(offset.min(axis=0, where=used, initial=np.inf)).min(axis=0)
    high = hosts.stack(offset.max(axis=0, where=used, initial=-np.inf)).max(axis=0)
    suspect = (low >= 0) & (high - low > WIDE_RANGE)
    if not suspect.any():
        return
    below_top = np.where(used, offset - high, 0)
    level = np.log(hosts.total(weights @ np.exp(below_top)) / hosts.total(weights.sum()))
    gain = hosts.total(weights @ (y * (below_top - level)))
    if (suspect & (gain < 0)).any():
        raise ValueError(
            f"the offset runs from {low.min():g} to {high.max():g}, and multiplies each mean by "
            "exp(offset), which y does not bear out. For an exposure, pass its logarithm"
        )
