"""Runs on all the devices of a new process: `python -m tests.mesh.jobs NAME FOLDER [PORT RANK]`."""

import os
import signal
import sys
from pathlib import Path

import jax
import numpy as np
from flax import nnx

import jax_impl
import spec
from jax_impl import layers
from spec.training import loop

RNG = np.random.default_rng(0)
X = RNG.normal(size=(53, 4)).astype(np.float32)
DATA = X, X[:, :3].argmax(1)
NET = spec.MLP(sizes=(4, 8, 3), activation="tanh", dropout=0.2)
RECIPE = spec.Recipe(
    loss=spec.CrossEntropy(weight=(1, 2, 5)),
    optimizer=spec.Adam(lr=0.02),
    batch_size=10,
    epochs=6,
    clip=spec.ClipNorm(max_norm=0.5),
    metrics=["accuracy"],
)
BERT = spec.Bert(
    vocab_size=9,
    hidden_size=8,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=6,
    max_position_embeddings=12,
    head=spec.SequenceClassification(num_labels=3),
)
TOKENS = {
    "input_ids": RNG.integers(9, size=(53, 12)),
    "attention_mask": np.arange(12) < RNG.integers(1, 13, size=(53, 1)),
}


class Normalized(nnx.Module):
    """Its rows depend on one another, so they cannot be padded or treated device by device."""

    def __init__(self):
        self.norm = layers.BatchNorm(4, rngs=nnx.Rngs(0))
        self.linear = layers.Linear(4, 3, rngs=nnx.Rngs(0))

    def __call__(self, x):
        return self.linear(self.norm(x))


def results(model, recipe, data, mesh, **options):
    history = jax_impl.fit(model, recipe, data, data, mesh=mesh, **options)
    return {
        "losses": history.losses,
        "valid": np.array(history.valid["loss"]),
        "outputs": jax_impl.predict(model, data[0], mesh=mesh),
        "outputs in threes": jax_impl.predict(model, data[0], batch_size=3, mesh=mesh),
        "outputs without the mesh": jax_impl.predict(model, data[0]),
    }


def mlp(mesh, _folder=None):
    changes = {"8": {"batch_size": 8}, "7": {"batch_size": 7, "accumulate": 2}}
    changes |= {"1": {"batch_size": 1, "epochs": 1}, "all": {"batch_size": None}}
    return {
        f"{name} in batches of {size}": value
        for size, change in changes.items()
        for name, value in results(
            jax_impl.build_model(NET), RECIPE.replace(**change), DATA, mesh
        ).items()
    }


def batch_norm(mesh, _folder=None):
    return results(Normalized(), RECIPE, DATA, mesh)


def bert(mesh, _folder=None):
    recipe = RECIPE.replace(optimizer=spec.SGD(lr=0.5), epochs=2)
    return results(jax_impl.build_model(BERT), recipe, (TOKENS, DATA[1]), mesh)


def checkpointed(mesh, folder=None, callback=None):
    options = {"checkpoint": folder and folder / "run", "callback": callback}
    return results(jax_impl.build_model(NET), RECIPE, DATA, mesh, **options)


def killed(mesh, folder):
    """The second process dies after the third epoch, while the first goes on saving."""

    def die(history):
        if history.epochs == 3 and jax.process_index() == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    loop.Budget.due = True
    return checkpointed(mesh, folder, die)


if __name__ == "__main__":
    name, folder, *cluster = sys.argv[1:]
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(address, 2, int(cluster[1]), coordinator_bind_address=address)
    mesh = jax.make_mesh((2, jax.device_count() // 2), ("a", "b"))
    found = globals()[name](mesh, Path(folder))
    np.savez(Path(folder) / f"{jax.process_index()}.npz", devices=mesh.size, **found)
