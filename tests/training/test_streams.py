"""Data that is read batch by batch trains exactly as the same rows in memory do."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import jax_impl
from spec.training import streams
from tests.support.agreement import assert_agree
from tests.training.common import NET, RECIPE, train

IN_ORDER = RECIPE.replace(shuffle=False)


def loader(data, batch_size=10):
    return DataLoader(TensorDataset(*map(torch.tensor, data)), batch_size)


@pytest.mark.parametrize("accumulate", [1, 4])
@pytest.mark.usefixtures("float64")
def test_a_data_loader_trains_and_validates_like_arrays(side, data, accumulate, monkeypatch):
    monkeypatch.setattr(streams, "_BLOCK_STEPS", 2)
    recipe = IN_ORDER.replace(accumulate=accumulate, metrics=["accuracy"])
    expected, found = (
        side.fit(side.build_model(NET, dtype="float64"), recipe, given, given)
        for given in (data, loader(data))
    )
    assert_agree(
        {"losses": expected.losses, **expected.valid}, {"losses": found.losses, **found.valid}
    )


@pytest.mark.usefixtures("float64")
def test_batches_may_be_mappings_with_labels(data):
    rows = [{"features": x, "labels": y} for x, y in zip(*data, strict=True)]
    expected = train(jax_impl, IN_ORDER, data, dtype="float64")
    assert_agree(expected, train(jax_impl, IN_ORDER, DataLoader(rows, 10), dtype="float64"))


@pytest.mark.usefixtures("float64")
def test_a_stream_resumes_from_a_checkpoint(data, tmp_path):
    options = {"dtype": "float64", "checkpoint": tmp_path / "run"}
    train(jax_impl, IN_ORDER.replace(epochs=1), loader(data), **options)
    expected = train(jax_impl, IN_ORDER, data, dtype="float64")
    assert_agree(expected, train(jax_impl, IN_ORDER, loader(data), **options))
    with pytest.raises(ValueError, match="other data"):
        train(jax_impl, IN_ORDER, loader((data[0] + 1, data[1])), **options)


class Augmented(TensorDataset):
    def __getitem__(self, row):
        x, y = super().__getitem__(row)
        return x + torch.rand(()), y


def test_random_augmentation_does_not_pass_for_other_data(data, tmp_path):
    def run(labels, epochs):
        batches = DataLoader(Augmented(torch.tensor(data[0]), torch.tensor(labels)), 10)
        return train(jax_impl, RECIPE.replace(epochs=epochs), batches, checkpoint=tmp_path / "run")

    run(data[1], epochs=1)
    assert len(run(data[1], epochs=2)["losses"]) == 12
    with pytest.raises(ValueError, match="other data"):
        run(np.roll(data[1], 1), epochs=2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: iter([data]), "can be read only once"),
        (lambda data: loader(data, 7), "batches of 7, but the recipe's batch_size is 10"),
        (lambda data: loader((data[0][:0], data[1][:0])), "train is empty"),
        (
            lambda data: loader((data[0], np.r_[data[1][:52], 3])),
            r"batch 5 of epoch 0\) targets holds 3 at row 2",
        ),
        (lambda data: DataLoader(data[0], 10), r"must be \(inputs, targets\)"),
    ],
)
def test_a_bad_stream_is_refused(data, make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(jax_impl, RECIPE, make(data))


def test_validation_data_that_checking_would_use_up_is_refused(data):
    with pytest.raises(ValueError, match="valid can be read only once"):
        train(jax_impl, RECIPE.replace(epochs=1), data, iter(loader(data)))
