"""Files of format version 1, which every later release must open. Never write them anew."""

import dataclasses
import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import spec
import torch_ref
from spec.base import Spec
from spec.checkpoint import LossScale, ScheduleState
from tests.checkpoints.twins import tensors_of
from tests.support.agreement import assert_agree, assert_identical

FOLDER = Path(__file__).parent / "version_1"

NET = spec.MLP(sizes=(3, 4, 2), activation="tanh")
RECIPE = spec.Recipe(
    loss=spec.CrossEntropy(weight=(1, 2)),
    optimizer=spec.AdamW(
        lr=0.05,
        groups=[
            spec.Group(params="*.bias", weight_decay=0),
            spec.Group(params="layers.0.bias", frozen=True),
        ],
    ),
    schedule=spec.CosineWarmup(warmup_steps=2, total_steps=12),
    batch_size=4,
    accumulate=2,
    epochs=4,
    clip=spec.ClipNorm(max_norm=0.5),
    scaler=spec.GradScaler(init_scale=8, growth_interval=3),
    metrics=["accuracy"],
    early_stopping=spec.EarlyStopping(patience=5),
)
X = (np.arange(66).reshape(22, 3) * 5 % 17 - 8) / 8
DATA = X, X[:, :2].argmax(1)

TIED = np.arange(6, dtype=np.float32).reshape(2, 3)
TYPES = [np.dtype(code) for code in (*"?bhiqBHIQed", ml_dtypes.bfloat16)]
BUFFERS = {f"buffers.{dtype}": np.arange(3).astype(dtype) for dtype in TYPES}
SNAPSHOT = spec.Checkpoint(
    {"embed.weight": TIED, "head.weight": TIED, "gain": np.array(2, np.float32), **BUFFERS},
    optimizer=spec.SGD(lr=0.1, momentum=0.9, groups=[spec.Group(params="gain", lr=0.4)]),
    optimizer_state={"embed.weight": {"momentum_buffer": -TIED}},
    schedule=ScheduleState(
        step=12,
        schedule=spec.StepLR(step_size=10, gamma=0.5),
        lrs={"embed.weight": 0.05, "gain": 0.2},
        every=5,
    ),
    loss_scale=LossScale(scale=512, growth_tracker=7, scaler=spec.GradScaler(growth_factor=4)),
    buffers=tuple(BUFFERS),
    param_groups=(("embed.weight",), ("gain",)),
)


@pytest.mark.usefixtures("float64")
def test_the_stored_run_resumes_within_its_second_epoch(side, path):
    shutil.copy(FOLDER / "run.safetensors", path)
    assert spec.Checkpoint.load(path).step == 4
    ends = []
    for runner, file in [(torch_ref, path.with_name("unbroken")), (side, path)]:
        history = runner.fit(runner.build_model(NET, dtype="float64"), RECIPE, DATA, DATA, file)
        end = spec.Checkpoint.load(file)
        ends.append(tensors_of(end) | history.valid | {"losses": history.losses})
        assert end.loss_scale.scale == 8 * 2**4
    assert_agree(*ends)


def test_the_stored_snapshot_holds_what_was_saved():
    stored = spec.Checkpoint.load(FOLDER / "snapshot.safetensors")
    assert_identical(tensors_of(SNAPSHOT), tensors_of(stored))
    assert stored.tensor_names() == SNAPSHOT.tensor_names()
    for field in ("optimizer", "schedule", "loss_scale", "buffers", "param_groups"):
        assert getattr(stored, field) == getattr(SNAPSHOT, field)


def test_the_stored_files_fill_every_field_of_a_checkpoint():
    stored = list(map(spec.Checkpoint.load, FOLDER.glob("*.safetensors")))
    for field in dataclasses.fields(spec.Checkpoint):
        assert any(getattr(checkpoint, field.name) for checkpoint in stored), field.name


def test_each_stored_description_keeps_its_name_and_fields():
    for line in (FOLDER / "descriptions.jsonl").read_text().splitlines():
        stored = json.loads(line)
        assert Spec.model_validate(stored).model_dump(mode="json").items() >= stored.items()
