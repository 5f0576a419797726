"""The table of workloads: the data, who competes, and what jaxreg should achieve.

A contestant `module.variant` is that function in `contestants/module.py`; a bare name is `default`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from benchmarks import datasets, real
from benchmarks.problem import Problem
from benchmarks.targets import Beats, Bytes, Memory, Seconds, Target, Within


@dataclass(frozen=True)
class Workload:
    title: str
    build: Callable[[], Problem]
    peers: Sequence[str]  # the fastest of these sets the mark
    targets: Sequence[Target]
    others: Sequence[str] = ()  # timed for comparison
    slow: Sequence[str] = ()  # peers far behind the fastest, run on request
    ours: str = "jaxreg"
    gpu: bool = False
    kernels: Literal["as found", "cached", "not cached"] = "as found"  # at the first call

    def contestants(self, slow: bool = True) -> list[str]:
        return [self.ours, *self.others, *self.peers, *(self.slow if slow else ())]


def synthetic(*arguments, **options) -> Callable[[], Problem]:
    return partial(datasets.synthetic, *arguments, **options)


def small(loss: str, penalty: str, peers: list[str], **rest) -> Workload:
    title = f"Small: {loss} loss, {penalty.upper()}, 442 × 10"
    return Workload(title, synthetic(442, 10, loss, penalty), peers, [Beats(2)], **rest)


def first_call(kernels: str, seconds: float) -> Workload:
    title = f"A new process, kernels {kernels}: logistic, L1, 442 × 10"
    build = synthetic(442, 10, "logistic", "l1")
    return Workload(title, build, [], [Seconds(seconds, "first")], kernels=kernels)


def command(loss: str, penalty: str) -> Workload:
    title = f"The whole `jaxreg fit` command, {loss} loss, {penalty.upper()}, 442 × 10"
    build = synthetic(442, 10, loss, penalty)
    return Workload(title, build, ["command.sklearn"], [Within(1.5)], ours="command.jaxreg")


def on_gpu(m: int, n: int, loss: str, penalty: str, seconds: float) -> Workload:
    title = f"GPU: {loss} loss, {penalty.upper()}, {m:,} × {n:,}"
    targets = [Seconds(seconds), Seconds(2, "first")]
    return Workload(title, synthetic(m, n, loss, penalty, device="gpu"), [], targets, gpu=True)


def unseen(name: str, shape: str, *peers: str) -> tuple[str, Workload]:
    build = partial(real.problem, name) if name in real.SOURCES else getattr(real, name)
    return f"real-{name}", Workload(shape, build, peers, [Beats(1)], others=["jaxreg.oldest"])


UNSEEN = dict(
    [
        unseen("stroke", "logistic, L2, 126 × 28", "glmnet", "sklearn"),
        unseen("permeability", "lasso, 165 × 1,069", "glmnet", "sklearn"),
        unseen("meats", "ridge, 215 × 100", "glmnet", "sklearn", "himalaya"),
        unseen("speech", "logistic, L2, 252 × 751", "glmnet", "sklearn"),
        unseen("ames", "lasso, 2,930 × 274", "glmnet", "sklearn"),
        unseen("reviews", "sparse logistic, L1, 4,000 × 13,211", "glmnet", "sklearn"),
        unseen("jobs", "softmax, L1, 4,331 × 24, 4 classes", "glmnet", "sklearn"),
        unseen("caravan", "logistic, L1, 5,822 × 85", "glmnet", "pybiglasso", "sklearn"),
        unseen("visits", "Poisson, L1, 20,185 × 34", "glmnet", "sklearn"),
        unseen("flights", "ridge, 327,346 × 130", "glmnet"),
        unseen("military", "logistic, L2, 1,414,593 × 13", "glmnet", "sklearn.newton"),
    ]
)

FIRST_CALL = Beats(1, figure="first")

WORKLOADS = {
    "ridge-tall": Workload(
        "Ridge, 100,000 × 500",
        synthetic(100_000, 500),
        peers=["sklearn.ten_lams"],
        others=[
            "jaxreg.estimator",
            "jaxreg.frame",
            "numpy.tuned",
            "numpy.loop",
            "sklearn.leave_one_out",
        ],
        targets=[
            Beats(50),
            Beats(200, "numpy.loop"),
            Within(1.2, "numpy.tuned"),
            FIRST_CALL,
            Memory(0.25),
            Within(1.15, "jaxreg", of="jaxreg.estimator"),
            Within(1.15, "jaxreg", of="jaxreg.frame"),
        ],
    ),
    "ridge-wide": Workload(
        "Ridge, 1,000 × 20,000, leave-one-out",
        synthetic(1_000, 20_000, leave_one_out=True),
        peers=["sklearn.leave_one_out"],
        others=["numpy.kernel"],
        targets=[Beats(2), FIRST_CALL, Memory(2)],
    ),
    "lasso-tall": Workload(
        "Lasso, 50,000 × 500",
        synthetic(50_000, 500, "squared", "l1"),
        peers=["sklearn"],
        slow=["glmnet"],
        targets=[Beats(8), FIRST_CALL, Memory(0.25)],
    ),
    "lasso-wide": Workload(
        "Lasso, 500 × 10,000",
        synthetic(500, 10_000, "squared", "l1"),
        peers=["glmnet"],
        others=["glmnet.accurate"],
        slow=["sklearn"],
        targets=[Beats(4), Beats(8, "glmnet.accurate"), FIRST_CALL, Memory(2)],
    ),
    "logistic-l2": Workload(
        "Logistic, L2, 20,000 × 200",
        synthetic(20_000, 200, "logistic", "l2"),
        peers=["sklearn", "glmnet"],
        others=["jaxreg.user_loss"],
        slow=["sklearn.newton"],
        targets=[Beats(10), FIRST_CALL, Memory(2), Within(1.2, "jaxreg", of="jaxreg.user_loss")],
    ),
    "logistic-l1": Workload(
        "Logistic, L1, 20,000 × 200",
        synthetic(20_000, 200, "logistic", "l1"),
        peers=["pybiglasso", "glmnet"],
        slow=["sklearn"],
        targets=[Beats(6), FIRST_CALL, Memory(2)],
    ),
    "logistic-wide": Workload(
        "Logistic, L1, 500 × 10,000",
        synthetic(500, 10_000, "logistic", "l1"),
        peers=["glmnet"],
        others=["glmnet.accurate"],
        targets=[Beats(4), Memory(2)],
    ),
    "poisson-l1": Workload(
        "Poisson, L1, 20,000 × 200",
        synthetic(20_000, 200, "poisson", "l1"),
        peers=["glmnet"],
        slow=["sklearn"],
        targets=[Beats(3), Memory(2)],
    ),
    "mnist": Workload(
        "MNIST sample: softmax, L2, 5,000 × 784, 10 classes",
        datasets.mnist,
        peers=["sklearn"],
        slow=["glmnet"],
        targets=[Beats(3), Memory(2)],
    ),
    "group-lasso": Workload(
        "Group lasso, 5,000 × 500, groups of 5",
        synthetic(5_000, 500, "squared", "l1", group_size=5),
        peers=["skglm"],
        targets=[Beats(3), Memory(0.25)],
    ),
    "ridge-targets": Workload(
        "Ridge, 5,000 × 500, 1,000 targets",
        synthetic(5_000, 500, targets=[1_000]),
        peers=["sklearn.leave_one_out"],
        slow=["himalaya"],
        others=["numpy.tuned"],
        targets=[Beats(3)],
    ),
    "tune": Workload(
        "One λ for each of 5 groups, ridge, 500 × 150",
        partial(datasets.banded, 500, 150, group_size=30),
        ours="jaxreg.tune",
        peers=["himalaya.banded"],
        others=["jaxreg.one_lam"],
        targets=[
            Beats(3),
            Beats(1, figure="test loss"),
            Beats(1, "jaxreg.one_lam", figure="test loss"),
        ],
    ),
    "logistic-loo": Workload(
        "Logistic, L2, 20,000 × 200, approximate leave-one-out",
        synthetic(20_000, 200, "logistic", "l2", leave_one_out=True),
        peers=[],
        others=["jaxreg.path"],
        targets=[Within(2, "jaxreg.path")],
    ),
    "small-ridge": small(
        "squared", "l2", ["sklearn", "himalaya"], others=["sklearn.leave_one_out"]
    ),
    "small-lasso": small("squared", "l1", ["sklearn", "glmnet"]),
    "small-logistic": small("logistic", "l2", ["sklearn", "sklearn.newton", "glmnet"]),
    "small-poisson": small("poisson", "l2", ["sklearn.newton", "glmnet"]),
    "small-gamma": small("gamma", "l2", ["sklearn.newton", "sklearn"]),
    "small-tweedie": small("tweedie", "l2", ["sklearn.newton", "sklearn"]),
    "small-huber": small("huber", "l1", ["skglm"]),
    "first-call": first_call("cached", seconds=0.7),
    "first-compilation": first_call("not cached", seconds=10),
    "command-ridge": command("squared", "l2"),
    "command-lasso": command("squared", "l1"),
    "command-logistic": command("logistic", "l2"),
    "khan": Workload(
        "Khan: softmax, L1, 83 × 2,308, 4 classes",
        datasets.khan,
        peers=["glmnet"],
        slow=["sklearn"],
        targets=[Beats(1)],
    ),
    "speech-l1": Workload(
        "Speech: logistic, L1, 252 × 751",
        lambda: replace(real.problem("speech"), penalty="l1"),
        peers=["glmnet"],
        others=["glmnet.accurate"],
        targets=[Beats(1)],
    ),
    "grants": Workload(
        "Grants: logistic, L1, 8,190 × 1,833 once encoded",
        partial(real.problem, "grants"),
        peers=["glmnet", "pybiglasso"],
        slow=["sklearn"],
        targets=[Beats(1), Memory(2)],
    ),
    "diamonds": Workload(
        "Diamonds: lasso, 53,940 × 23",
        partial(real.problem, "diamonds"),
        peers=["sklearn", "glmnet"],
        targets=[Beats(1)],
    ),
    "sparse": Workload(
        "Sparse logistic, L1, 100,000 × 100,000, 50 entries a row",
        partial(datasets.scattered, 100_000, 100_000, 50),
        peers=["glmnet"],
        slow=["sklearn.liblinear"],  # its default solver asks for a 75 GB matrix
        others=["glmnet.accurate"],
        targets=[Beats(1), Bytes(2e9)],
    ),
    "cliff-classes": Workload(
        "Softmax, L1, 1,200 × 40, 25 classes",
        partial(datasets.many_classes, 1_200, 40, 25, "l1"),
        peers=["glmnet"],
        targets=[Beats(1), Memory(2)],
    ),
    "cliff-net": Workload(
        "Logistic, `ElasticNet(0.05)`, 250 × 4,000",
        synthetic(250, 4_000, "logistic", "net", net_ratio=0.05),
        peers=["glmnet"],
        targets=[Beats(1), Memory(2)],
    ),
    "cliff-groups": Workload(
        "Logistic group lasso, 400 × 1,600, groups of 4",
        synthetic(400, 1_600, "logistic", "l1", group_size=4),
        peers=["adelie"],
        targets=[Beats(3), Memory(2)],
    ),
    "cliff-embeddings": Workload(
        "Softmax, L2, 4,000 × 64, 46 weakly separated classes",
        partial(datasets.embeddings, 4_000, 64, 46),
        peers=["sklearn"],
        targets=[Seconds(14 / 5), Memory(2)],  # commit 8b9c229 took 14 s of processor time
    ),
    "cliff-square": Workload(
        "Logistic, L2, 3,000 × 3,000",
        synthetic(3_000, 3_000, "logistic", "l2"),
        peers=["sklearn"],
        targets=[Beats(3), Memory(2)],
    ),
    **UNSEEN,
    "gpu-ridge": on_gpu(1_000_000, 500, "squared", "l2", seconds=0.2),
    "gpu-lasso": on_gpu(500_000, 1_000, "squared", "l1", seconds=0.2),
    "gpu-logistic-l2": on_gpu(200_000, 500, "logistic", "l2", seconds=0.12),
    "gpu-logistic-l1": on_gpu(200_000, 500, "logistic", "l1", seconds=0.15),
    "gpu-lasso-wide": Workload(
        "GPU: lasso, 2,000 × 50,000",
        synthetic(2_000, 50_000, "squared", "l1", device="gpu"),
        peers=[],
        others=["jaxreg.on_cpu"],
        targets=[Beats(1, "jaxreg.on_cpu")],
        gpu=True,
    ),
}
