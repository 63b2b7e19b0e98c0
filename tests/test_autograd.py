import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from spec.autograd import Value
from tests.support.agreement import assert_agree

pytestmark = pytest.mark.usefixtures("float64")

BINARY = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}
UNARY = {
    "__neg__": jnp.negative,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "exp": jnp.exp,
    "log": jnp.log,
}
LARGEST = 100
numbers = st.integers(-300, 300).map(lambda n: n / 100)


def apply(name, operands):
    if name in BINARY:
        return BINARY[name](*operands)
    (x,) = operands
    return UNARY[name](x) if isinstance(x, jax.Array) else getattr(x, name)()


def evaluate(steps, leaves):
    """The sum of all nodes. In a step, an int is an earlier node and a float is a plain number."""
    nodes = list(leaves)
    for name, operands in steps:
        nodes.append(apply(name, [nodes[o] if isinstance(o, int) else o for o in operands]))
    return sum(nodes)


@st.composite
def graphs(draw):
    """Leaves and steps that reuse nodes. A step is kept if PyTorch finds it far from any pole."""
    leaves = draw(st.lists(numbers, min_size=1, max_size=4))
    tensors = torch.tensor(leaves, requires_grad=True)
    nodes, steps = list(tensors), []
    for name in draw(st.lists(st.sampled_from([*BINARY, *UNARY]), min_size=4, max_size=20)):
        node = st.integers(0, len(nodes) - 1)
        operands = [draw(node)]
        if name in BINARY:
            operands = draw(st.permutations([*operands, draw(node | numbers)]))
        values = [nodes[o] if isinstance(o, int) else o for o in operands]
        # The frameworks differ at 0 ** x, and rounding decides the side of a computed kink.
        if name in ("**", "relu") and abs(values[0]) < 1 / LARGEST:
            continue
        if name == "**" and values[0] < 0 and isinstance(operands[1], int):
            continue
        result = apply(name, values)
        (slopes,) = torch.autograd.grad(result, tensors, retain_graph=True)
        if result.abs() < LARGEST and slopes.abs().max() < LARGEST:
            nodes.append(result)
            steps.append((name, operands))
    return leaves, steps


def ours(function, leaves):
    values = [Value(leaf) for leaf in leaves]
    result = function(values)
    result.backward()
    return {"value": result.data, "gradient": [value.grad for value in values]}


def pytorch(function, leaves):
    tensors = torch.tensor(leaves, requires_grad=True)
    result = function(list(tensors))
    result.backward()
    return {"value": result.item(), "gradient": tensors.grad.tolist()}


@settings(max_examples=5 * settings().max_examples)
@given(graphs())
def test_random_graphs_match_pytorch_and_jax(graph):
    leaves, steps = graph

    def function(nodes):
        return evaluate(steps, nodes)

    found = ours(function, leaves)
    assert_agree(pytorch(function, leaves), found, terms=LARGEST)
    value, gradient = jax.value_and_grad(function)([jnp.float64(leaf) for leaf in leaves])
    assert_agree({"value": value, "gradient": gradient}, found, terms=LARGEST)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("number", [2, 0.75, np.float32(1.5), np.float64(1.5), np.int64(3)])
def test_a_number_may_stand_on_either_side(name, number):
    def both_sides(number):
        return lambda x: apply(name, [x[0], number]) + 3 * apply(name, [number, x[1]])

    leaves = [0.3, 1.7]
    assert_agree(pytorch(both_sides(float(number)), leaves), ours(both_sides(number), leaves))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "at"),
    [
        (lambda x: x.relu(), 0.0),
        (lambda x: x.relu() ** 0.5, -1.0),
        (lambda x: x**0, 0.0),
        (lambda x: x**2, 0.0),
        (lambda x: x**3, -2.0),
        (lambda x: x**0.5, 0.0),
        (lambda x: x**0.5, -1.0),
        (lambda x: 0**x, 2.0),
        (lambda x: 1 / x, 0.0),
        (lambda x: x.log(), 0.0),
        (lambda x: x.log(), -1.0),
        (lambda x: x.exp(), 1000.0),
        (lambda x: x.tanh(), 1000.0),
    ],
)
def test_kinks_and_poles_give_what_pytorch_gives(function, at):
    np.testing.assert_equal(
        ours(lambda x: function(*x), [at]), pytorch(lambda x: function(*x), [at])
    )


def test_a_chain_of_100_000_needs_no_recursion():
    x = y = Value(1.0)
    for _ in range(100_000):
        y = y + x
    y.backward()
    assert x.grad == y.data == 100_001


def test_a_shared_node_is_visited_once():
    x = y = Value(1.0)
    for _ in range(200):  # 2 ** 200 paths lead back to x
        y = y + y
    y.backward()
    assert x.grad == math.ldexp(1, 200)


def test_a_second_backward_adds_the_same_again():
    x = Value(3.0)
    y = (x * x) * 2
    y.backward()
    y.backward()
    assert x.grad == 2 * (4 * x.data)


@pytest.mark.parametrize("bad", ["3", None, 1j, [1.0]])
def test_what_is_not_a_number_is_refused(bad):
    with pytest.raises(TypeError, match="one real number"):
        Value(1.0) + bad
