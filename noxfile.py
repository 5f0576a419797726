"""The project's chores, each in an environment of its own. `nox --list` names them."""

import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["lint", "tests"]

PROJECT = nox.project.load_toml("pyproject.toml")


def install(session: nox.Session, group: str) -> None:
    """Install the checkout, one dependency group, and the packages that hold data sets."""
    session.install("--editable", ".", *nox.project.dependency_groups(PROJECT, group))
    session.install("--no-deps", *nox.project.dependency_groups(PROJECT, "data"))


def compile_cache(session: nox.Session) -> dict[str, str]:
    """Lets a session's processes share what they compile."""
    folder = str(Path(session.create_tmp(), "compiled").resolve())
    return {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments after -- go to pytest."""
    install(session, "test")
    session.run("python", "-c", "import sys, jax; print(sys.version, 'JAX', jax.__version__)")
    workers = "--numprocesses=logical", "--maxprocesses=4"
    session.run("pytest", *workers, *session.posargs, env=compile_cache(session))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session: nox.Session, source: str) -> None:
    """Install as a user would, and run the command away from the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        if source == "wheel":
            session.install("build[uv]")
            session.run("python", "-m", "build", "--installer=uv", "--outdir", folder, silent=True)
            session.install(*map(str, Path(folder).glob("*.whl")))
        else:
            session.install(f"jaxreg @ git+{Path.cwd().as_uri()}")
        with session.chdir(folder):
            rows = (f"{x},{x % 7},{2 * x + x % 3}\n" for x in range(50))
            Path("table.csv").write_text("a,b,y\n" + "".join(rows))
            session.run("jaxreg", "demo")
            session.run("jaxreg", "fit", "table.csv", "--target", "y")
            marker = "from importlib.resources import read_text; read_text('jaxreg', 'py.typed')"
            session.run("python", "-c", marker)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Time jaxreg beside its peers. Arguments after -- go to `python -m benchmarks`."""
    install(session, "benchmark")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def survey(session: nox.Session) -> None:
    """Time jaxreg beside glmnet on real problems drawn at random. After --, give a seed."""
    install(session, "benchmark")
    session.run("python", "-m", "benchmarks.survey", *session.posargs)


@nox.session
def gpu(session: nox.Session) -> None:
    """On a machine with a CUDA GPU: run the tests there, then time the GPU workloads."""
    install(session, "test")
    install(session, "benchmark")
    session.install("--editable", ".[cuda]")
    session.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # some tests start processes
    session.run("python", "-c", "import jax; print(jax.devices('gpu'))")
    session.run("pytest", *session.posargs)
    session.run("python", "-m", "benchmarks", "gpu-*")


@nox.session
def fuzz(session: nox.Session) -> None:
    """Sweep 2,000 random problems. After --, give another count, or a first and a last seed."""
    install(session, "test")
    session.run("python", "tests/fuzz.py", *session.posargs, env=compile_cache(session))
