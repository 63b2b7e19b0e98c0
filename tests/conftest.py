import os
from pathlib import Path

import hypothesis
import jax
import matplotlib
import pytest
import torch

matplotlib.use("agg")
# Tests run in two processes, and PyTorch's idle threads would spin against the other's work.
torch.set_num_threads(1)
jax.config.update("jax_numpy_rank_promotion", "raise")
pytest.register_assert_rewrite("tests.support")

# Each example compiles a program, so there are no deadlines and the default run is short.
_common = {
    "deadline": None,
    "print_blob": True,
    "suppress_health_check": list(hypothesis.HealthCheck),
}
hypothesis.settings.register_profile("seeded", max_examples=12, derandomize=True, **_common)
hypothesis.settings.register_profile("deep", max_examples=300, derandomize=False, **_common)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets. In CI its absence is a failure, not a skip."""
    if "LOCKSTEP_DATA" not in os.environ:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LOCKSTEP_DATA is not set")
    return Path(os.environ["LOCKSTEP_DATA"]).resolve()


@pytest.fixture
def float64():
    """64-bit mode in both frameworks. PyTorch keeps some optimizer state in its default type."""
    torch.set_default_dtype(torch.float64)
    with jax.enable_x64():
        yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def compiled():
    """A list that gains an entry whenever JAX compiles a program."""
    events = []

    def listen(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
