import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)  # for sharded arrays

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """The folder of public data with published answers. It is not part of the project."""
    if not REFERENCE.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{REFERENCE} is absent")
    return REFERENCE


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
