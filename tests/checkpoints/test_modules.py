"""`snapshot` and `restore` on the weights of users' own modules."""

import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from spec.renaming import rename
from tests.checkpoints.twins import IDS, FlaxNet, TorchNet, flax_optimizer, torch_steps
from tests.support.agreement import assert_agree, assert_identical


@pytest.fixture
def model(side):
    return FlaxNet() if side is jax_impl else TorchNet(seed=1)


@pytest.fixture
def trained():
    model = TorchNet()
    torch_steps(2, model, torch.optim.SGD(model.parameters(), 0.1))
    return model.eval()


def test_weights_go_to_flax_and_come_back_unchanged(trained):
    ours, theirs = FlaxNet(), TorchNet(seed=1)
    jax_impl.restore(torch_ref.snapshot(trained), ours)
    assert_agree(trained(torch.tensor(IDS)), jax_impl.predict(ours, IDS), Tolerance.FLOAT32)
    torch_ref.restore(jax_impl.snapshot(ours), theirs)
    assert_identical(trained.state_dict(), theirs.state_dict())
    assert theirs.head.weight is theirs.embed.weight


def test_stock_flax_layers_compute_the_same_once_restored():
    theirs = nn.Sequential(nn.Conv2d(4, 4, (2, 3), groups=2), nn.BatchNorm2d(4))
    x = torch.randn(3, 4, 5, 5, generator=torch.Generator().manual_seed(0))
    theirs(x)
    rngs = nnx.Rngs(0)
    ours = nnx.Sequential(
        nnx.Conv(4, 4, (2, 3), padding="VALID", feature_group_count=2, rngs=rngs),
        nnx.BatchNorm(4, use_running_average=True, rngs=rngs),
    )
    jax_impl.restore(torch_ref.snapshot(theirs), ours)
    expected = theirs.eval()(x).movedim(1, -1)
    assert_agree(expected, ours(x.movedim(1, -1).numpy()), Tolerance.FLOAT32)


def test_a_shared_layer_has_both_its_names_and_one_array(side, path):
    if side is jax_impl:
        model = nnx.Sequential(*[nnx.Linear(2, 2, rngs=nnx.Rngs(0))] * 2)
    else:
        model = nn.Sequential(*[nn.Linear(2, 2)] * 2)
    side.snapshot(model).save(path)
    names = spec.Checkpoint.load(path).tensor_names()
    assert sorted(names) == [("0.bias", "1.bias"), ("0.weight", "1.weight")]


def test_one_error_lists_every_misfit_and_nothing_is_loaded(side, model, trained):
    weights = torch_ref.snapshot(trained).weights
    weights["body.0.wieght"] = weights.pop("body.0.weight")
    weights["body.2.weight"] = weights["body.2.weight"].T
    weights["body.2.bias"] = np.full(4, 0.1)
    before = side.snapshot(model).weights
    with pytest.raises(ValueError, match="nothing was loaded") as caught:
        side.restore(spec.Checkpoint(weights), model)
    assert sorted(str(caught.value).split("\n  - ")[1:]) == [
        "'body.2.bias' is float64, and would lose digits as the model's float32",
        "'body.2.weight' has shape (6, 4), but the model's is (4, 6)",
        "extra: 'body.0.wieght' of shape (6, 4)",
        "missing: 'body.0.weight' of shape (6, 4) (did you mean 'body.0.wieght'?)",
        "where only the names differ, restore checkpoint.renamed({old: new})",
    ]
    assert_identical(before, side.snapshot(model).weights)


def test_tensors_that_differ_cannot_be_loaded_into_a_tie(trained):
    weights = torch_ref.snapshot(trained).weights
    weights["head.weight"] = weights["head.weight"] + 1
    with pytest.raises(ValueError, match="differ, but the model ties them"):
        torch_ref.restore(spec.Checkpoint(weights), TorchNet())


def test_a_tie_cannot_go_on_training_as_two_tensors(trained):
    saved = torch_ref.snapshot(trained, torch.optim.Adam(trained.parameters()))
    untied = TorchNet()
    untied.head = nn.Linear(4, 7, bias=False)
    with pytest.raises(ValueError, match="one tied tensor, but the model keeps them apart"):
        torch_ref.restore(saved, untied, torch.optim.Adam(untied.parameters()))


def test_a_checkpoint_shares_no_memory_with_a_model(side, model):
    saved = side.snapshot(model)
    before = {name: tensor.copy() for name, tensor in saved.weights.items()}
    side.restore(saved, model)
    for tensor in saved.weights.values():
        tensor += 1
    assert_identical(before, side.snapshot(model).weights)


def test_bfloat16_survives_the_file_and_widens_exactly(trained, path):
    torch_ref.snapshot(trained.bfloat16()).save(path)
    ours = FlaxNet()
    jax_impl.restore(spec.Checkpoint.load(path), ours)
    assert_identical(trained.mix.float(), ours.mix[...])


def test_a_rename_map_moves_the_optimizers_groups_and_state_too():
    theirs = nn.ModuleDict({"module": nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))})
    first, second = theirs.module
    groups = [{"params": first.parameters()}, {"params": second.parameters(), "lr": 0.5}]
    optimizer = torch.optim.Adam(groups)
    theirs.module(torch.ones(2)).backward()
    optimizer.step()
    saved = torch_ref.snapshot(theirs, optimizer).renamed({"module.0": "a", "module.1": "b"})
    rngs = nnx.Rngs(0)
    ours = nnx.Dict(a=nnx.Linear(2, 3, rngs=rngs), b=nnx.Linear(3, 1, rngs=rngs))
    restored = flax_optimizer(ours, saved.optimizer)
    jax_impl.restore(saved, ours, restored)
    found = jax_impl.snapshot(ours, restored)
    assert found.settings()["b.weight",].lr == 0.5
    assert_identical(optimizer.state[first.weight], found.optimizer_state["a.weight"])


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ({"a.1": "b"}, ["b.w", "a.10.w"]),
        ({"a": "", "a.10.w": "v"}, ["1.w", "v"]),
        ({"": "net"}, ["net.a.1.w", "net.a.10.w"]),
    ],
)
def test_a_rename_maps_keys_are_whole_parts_of_names(mapping, expected):
    assert list(rename(["a.1.w", "a.10.w"], mapping).values()) == expected


@pytest.mark.parametrize(
    ("mapping", "message"), [({"c": "d"}, "'c' matches no name"), ({"a": "b"}, "sends both")]
)
def test_a_rename_map_that_cannot_be_meant_is_refused(mapping, message):
    with pytest.raises(ValueError, match=message):
        rename(["a.w", "b.w"], mapping)


def test_tensors_that_cannot_be_carried_are_refused_by_name():
    with pytest.raises(ValueError, match=r"'weight' cannot be carried over: .*complex64"):
        torch_ref.snapshot(nn.Linear(2, 2, dtype=torch.complex64))
    with pytest.raises(ValueError, match="'weight' cannot be carried over: it has no values"):
        torch_ref.snapshot(nn.LazyLinear(2))
    with pytest.raises(ValueError, match="'calls' cannot be carried over"):
        jax_impl.snapshot(nnx.Dict(calls=nnx.Variable(0)))


def test_a_layer_with_another_layout_is_not_guessed():
    ours = nnx.ConvTranspose(2, 2, (2,), rngs=nnx.Rngs(0))
    with pytest.raises(ValueError, match=r"(?s)missing: 'kernel'.*extra: 'weight'"):
        jax_impl.restore(torch_ref.snapshot(nn.ConvTranspose1d(2, 2, 2)), ours)


def test_a_path_in_place_of_a_checkpoint_is_refused(side, model):
    with pytest.raises(TypeError, match=r"spec\.Checkpoint\.load"):
        side.restore("run.safetensors", model)
