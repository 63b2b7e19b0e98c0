"""A `datasets` set trains as its rows do in memory, and may be far larger than memory."""

import subprocess
import sys

import datasets
import numpy as np
import pytest

import jax_impl
from spec.training import arrow
from tests.support.agreement import assert_agree, assert_identical
from tests.training.common import NET, RECIPE, train


def as_dataset(data):
    return datasets.Dataset.from_dict({"features": data[0].reshape(-1, 2, 2), "label": data[1]})


@pytest.fixture(autouse=True)
def windows_of_two_batches(monkeypatch):
    monkeypatch.setattr(arrow, "_WINDOW_BYTES", 2 * 10 * 40)


@pytest.mark.usefixtures("float64")
def test_a_memory_mapped_set_trains_and_validates_like_arrays(side, data, tmp_path):
    as_dataset(data).save_to_disk(tmp_path)
    recipe = RECIPE.replace(accumulate=2, metrics=["accuracy"])
    expected, found = (
        side.fit(side.build_model(NET, dtype="float64"), recipe, given, given)
        for given in (data, datasets.load_from_disk(tmp_path))
    )
    assert_agree(
        {"losses": expected.losses, **expected.valid}, {"losses": found.losses, **found.valid}
    )


@pytest.mark.parametrize(
    "prepare",
    [
        lambda rows: rows.with_transform(lambda b: (np.array(b["features"]), np.array(b["label"]))),
        lambda rows: rows.add_column("id", ["a"] * 53).with_format("torch", ["features", "label"]),
        lambda rows: rows.cast_column("features", datasets.Array2D((2, 2), "float64")),
    ],
    ids=["transform", "format", "Array2D"],
)
@pytest.mark.usefixtures("float64")
def test_the_sets_own_view_of_its_rows_is_followed(data, prepare):
    expected = train(jax_impl, RECIPE, data, dtype="float64")
    assert_agree(expected, train(jax_impl, RECIPE, prepare(as_dataset(data)), dtype="float64"))


@pytest.mark.usefixtures("float64")
def test_a_streaming_set_trains_like_arrays_in_their_order(data):
    recipe, stream = RECIPE.replace(shuffle=False), as_dataset(data).to_iterable_dataset()
    assert_agree(*(train(jax_impl, recipe, given, dtype="float64") for given in (data, stream)))
    assert stream.epoch == 0


def test_a_streaming_set_gives_each_row_once_in_another_order_each_epoch():
    stream = datasets.Dataset.from_dict({"x": range(53)}).to_iterable_dataset()
    batches, orders = arrow.in_batches(stream, RECIPE, "train"), []
    for epoch in (0, 1, 0):
        batches.set_epoch(epoch)
        orders.append([row for batch in batches for row in batch["x"]])
    assert orders[0] == orders[2] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(53))


@pytest.mark.parametrize("streaming", [False, True])
def test_a_run_resumes_on_the_same_set_only(data, streaming, tmp_path):
    def run(data, recipe=RECIPE, **options):
        rows = as_dataset(data)
        return train(jax_impl, recipe, rows.to_iterable_dataset() if streaming else rows, **options)

    path = tmp_path / "run"
    run(data, RECIPE.replace(epochs=1), checkpoint=path)
    with pytest.raises(ValueError, match="other data"):
        run((-data[0], data[1]), checkpoint=path)
    assert_identical(run(data), run(data, checkpoint=path))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["a", "b"], "'x' of train holds string, not numbers"),
        ([[1.0], [1.0, 2.0]], "rows of column 'x' of train differ in length"),
        ([[1.0], [None]], "'x' of train has gaps"),
    ],
)
def test_a_column_that_is_no_array_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        train(jax_impl, RECIPE, datasets.Dataset.from_dict({"x": column, "label": [0, 1]}))


def test_several_splits_are_refused(data):
    with pytest.raises(TypeError, match="pick one"):
        train(jax_impl, RECIPE, datasets.DatasetDict(train=as_dataset(data)))


CAP = 2**30
LARGE_RUN = f"""
import sys
import datasets, numpy as np, pyarrow as pa
import jax_impl, spec

width, rows = 2**14, 2**9
x = np.random.default_rng(0).random(rows * width, np.float32)
part = pa.table({{"x": pa.FixedSizeListArray.from_arrays(x, width), "label": np.arange(rows) % 3}})
datasets.Dataset(part).save_to_disk(sys.argv[2])
copies = 10 * {CAP} // x.nbytes
data = datasets.concatenate_datasets([datasets.load_from_disk(sys.argv[2])] * copies)
if sys.argv[1] == "streaming":
    data = data.to_iterable_dataset()
recipe = spec.Recipe(loss=spec.CrossEntropy(), optimizer=spec.SGD(lr=1e-4), batch_size=64)
history = jax_impl.fit(jax_impl.build_model(spec.MLP(sizes=(width, 3))), recipe, data)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(len(history.losses) * 64 * width * 4, int(peak.split()[1]) * 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("kind", ["mapped", "streaming"])
def test_ten_times_a_memory_cap_of_synthetic_rows_trains_within_it(kind, tmp_path):
    command = [sys.executable, "-c", LARGE_RUN, kind, tmp_path]
    bytes_read, peak = map(int, subprocess.check_output(command).split())
    assert bytes_read >= 10 * CAP
    assert peak < CAP
