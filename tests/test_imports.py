"""What importing and calling the library loads and changes, each seen in a new interpreter."""

import subprocess
import sys
import textwrap

import pytest

WITHOUT_TORCH = """
import sys
from importlib.machinery import PathFinder

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        absent = name in ("torch", "transformers", "sentence_transformers")
        return None if absent else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
"""


def run(*programs):
    source = "".join(map(textwrap.dedent, programs))
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_each_package_loads_only_what_it_needs():
    run("""
        import sys
        heavy = {"torch", "transformers", "datasets", "matplotlib", "pandas", "sklearn"}
        import spec
        assert not (heavy | {"jax"}) & sys.modules.keys()
        import jax_impl, jax_impl.cli.demo
        assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
    """)


def test_without_torch_every_module_imports_and_the_demo_says_how_to_install_it():
    result = run(
        WITHOUT_TORCH,
        """
        import importlib, pkgutil
        import jax_impl, spec
        for package in (jax_impl, spec):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        model = jax_impl.build_model(spec.MLP(sizes=(1, 1)))
        recipe = spec.Recipe(loss=spec.MSE(), optimizer=spec.SGD())
        assert len(jax_impl.fit(model, recipe, ([[1.0]], [[2.0]])).losses) == 1
        assert jax_impl.cli.main(["demo"]) == 2
        """,
    )
    assert "pip install" in result.stderr


@pytest.mark.slow
def test_no_global_setting_changes(tmp_path):
    run(f"""
        import os
        import flax.nnx, jax, matplotlib, numpy, optax, sklearn, torch

        def settings():
            return (
                dict(jax.config.values),
                repr(dict.items(matplotlib.rcParams)),
                torch.get_default_dtype(),
                torch.get_num_threads(),
                torch.get_rng_state().tolist(),
                numpy.random.get_state()[1].tolist(),
                numpy.geterr(),
                {{name for name in os.environ if name.startswith(("JAX", "XLA"))}},
            )

        before = settings()
        from jax_impl.cli import main
        plot = {str(tmp_path / "plot.png")!r}
        assert main(["demo", "--epochs=1", "--dtype=float64", "--plot", plot]) == 0
        assert settings() == before
    """)
