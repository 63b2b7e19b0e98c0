"""What the shared loop drives: a model, its optimizer's state and the program that steps them."""

import dataclasses
import functools

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Float

import spec
from jax_impl import losses
from jax_impl.losses import LossFunction, Output, Scalar, Target
from jax_impl.naming import named_variables
from jax_impl.optim import state as optimizer_state
from jax_impl.optim.build import Description, assign, parameter_namings
from jax_impl.optim.scaling import LossScaleState, find
from jax_impl.packing import can_pack
from jax_impl.precision import check_integers
from jax_impl.state import load, set_optimizer_state, snapshot
from jax_impl.train.feed import Feed, PackingFeed
from jax_impl.train.placement import Placement
from jax_impl.train.predict import outputs, row_shape, weight_dtype
from jax_impl.train.step import Program, State, initial_state, split_rates, take_steps
from spec.arrays import Inputs, Rows
from spec.initializers import Shape
from spec.training.batches import Steps
from spec.training.engine import Engine
from spec.training.prediction import for_loss, ignored_label, shape_for_loss


class JaxEngine(Engine):
    prefetches = True

    def __init__(
        self,
        model: nnx.Module,
        recipe: spec.Recipe,
        loss: LossFunction | None,
        optimizer: optax.GradientTransformation | nnx.Optimizer | None,
        mesh: Mesh | None,
    ) -> None:
        super().__init__(model, recipe, loss, optimizer, weight_dtype(model))
        if not isinstance(optimizer, optax.GradientTransformation | nnx.Optimizer | None):
            raise TypeError(
                "optimizer= must be an Optax transformation or an nnx.Optimizer, "
                f"not {type(optimizer).__module__}.{type(optimizer).__name__}"
            )
        self._placement = Placement.over(mesh)
        self.leads = self._placement.leads
        self._feed = self._plan_feed()
        if isinstance(self._feed, PackingFeed):
            # Each call page-faults its working memory in anew, which several steps should share.
            self.stride_seconds = 2.0
        self._namings = parameter_namings(model)
        self._live = optimizer if isinstance(optimizer, nnx.Optimizer) else None
        self._program, self._rates = self._plan()
        self._params, self._streams, self._others = nnx.state(
            model, self._program.is_trained, nnx.RngState, ...
        )
        self._optimizer = self._initial_optimizer_state()
        # Steps overwrite their inputs, so they may only have arrays that nobody else has seen.
        self._state: State | None = None

    def _plan_feed(self) -> Feed | PackingFeed:
        """A loss that might compare rows, or read the padding, must see each batch whole."""
        if self.config is None or self.loss is None:
            return Feed(self._placement, pads=False)
        ignored = ignored_label(self.config, self.loss)
        reads_padding = self.config.per_token and ignored is None
        if reads_padding or not can_pack(jax.tree.structure(self.model)):
            return Feed(self._placement, pads=True)
        return PackingFeed(self._placement, ignored)

    def _plan(self) -> tuple[Program, list[float]]:
        recipe, live = self.recipe, self._live
        paths = [
            path
            for path, _ in nnx.to_flat_state(nnx.state(self.model, live.wrt if live else nnx.Param))
        ]
        optimizer, rates = live.tx if live else self.custom_optimizer, list[float]()
        if optimizer is None:
            assert recipe.optimizer is not None
            optimizer, rates = split_rates(recipe.optimizer)
            settings = assign(recipe.optimizer, self._namings)
            paths = [path for path in paths if ".".join(map(str, path)) in settings]
        if not paths:
            raise ValueError("there is nothing to train: every parameter is frozen")
        scales_itself = live is not None and find(live.opt_state, LossScaleState)
        if scales_itself and recipe.clip is not None:
            raise ValueError("the optimizer unscales the gradients, so give it the clipping too")
        program = Program(
            graph=nnx.graphdef(self.model),
            namings=tuple(self._namings.items()),
            trained=frozenset(paths),
            loss=self.loss or self.custom_loss,
            optimizer=optimizer,
            schedule=recipe.schedule,
            clip=recipe.clip,
            scaler=None if scales_itself else recipe.loss_scaling,
            precision=recipe.precision,
            placement=self._placement,
        )
        return program, rates

    def _initial_optimizer_state(self) -> optax.OptState:
        state = initial_state(self._program, self._rates, nnx.as_pure(self._params))
        if self._live is None:
            return state
        theirs = nnx.as_pure(self._live.opt_state)
        return state._replace(inner=theirs) if self._program.scaler else theirs

    def row_shape(self, inputs: Inputs) -> Shape:
        return shape_for_loss(row_shape(self.model, inputs), self.config, self.loss)

    def check(self, name: str, array: Rows) -> None:
        check_integers(name, array)

    def run(self, steps: Steps) -> Float[np.ndarray, " steps"]:
        placement, seed = self._placement, np.uint32(self.recipe.seed)
        state = self._state or self._fresh_state()
        streams = placement.put(nnx.as_pure(self._streams))
        step, results = steps.first, []
        try:
            for stacks, count in self._feed.calls(steps):
                state, values = take_steps(
                    self._program,
                    state,
                    streams,
                    self._rates,
                    seed,
                    np.int32(step),
                    np.int32(count),
                    stacks,
                )
                step += count
                results.append((values, count))
                if len(results) > 1:  # stay one call ahead of the device, no more
                    results[-2][0].block_until_ready()
        finally:
            self._hold(placement.local(state))
            self._state = state
            if self._live is not None:
                self._live.step[...] += step - steps.first
        return np.concatenate([np.asarray(values)[:count] for values, count in results]).astype(
            self.dtype
        )

    def _fresh_state(self) -> State:
        state = self._current()
        packs = isinstance(self._feed, PackingFeed)
        return self._placement.put(_copy(state._replace(gradients=state.params if packs else None)))

    def _hold(self, state: State) -> None:
        """Puts the state into the model, and into the caller's optimizer if there is one."""
        nnx.update(self.model, state.params, state.others)
        self._optimizer, self._state = state.optimizer, None
        if self._live is not None:
            set_optimizer_state(
                self._live, state.optimizer.inner if self._program.scaler else state.optimizer
            )

    def release(self) -> None:
        self._state = None

    def evaluate(self, inputs: Inputs, targets: Rows) -> tuple[Rows, float, float]:
        ignored = ignored_label(self.config, self.loss)
        wanted = None if ignored is None else targets != np.int64(ignored)
        values = outputs(self.model, inputs, self._placement, wanted=wanted)
        values = for_loss(values, self.config, self.loss, targets)
        total, divisor = _score(self._program.loss, values, targets)
        return values, float(total), float(divisor)

    def _current(self) -> State:
        return State(nnx.as_pure(self._params), nnx.as_pure(self._others), self._optimizer)

    def mark(self) -> State:
        # On the host, where memory is cheaper. Only arrays that a step will overwrite need a copy.
        return jax.tree.map(np.asarray if self._state is None else np.array, self._current())

    def rewind(self, mark: State) -> None:
        self._hold(_copy(mark))

    def non_finite(self) -> set[str]:
        """The names of the weights that hold a NaN or an infinity."""
        return {
            name
            for variable, naming in named_variables(self.model).values()
            if not np.isfinite(np.asarray(variable.get_value())).all()
            for name in naming.names
        }

    def snapshot(self, *, optimizer: bool) -> spec.Checkpoint:
        checkpoint = snapshot(self.model)
        if not optimizer:
            return checkpoint
        fields = optimizer_state.read(self._optimizer, self._description(), self._namings)
        return dataclasses.replace(checkpoint, **fields)

    def restore(self, checkpoint: spec.Checkpoint) -> None:
        if checkpoint.optimizer is None:
            load(checkpoint, self.model)
        else:
            self._optimizer = load(checkpoint, self.model, self._optimizer, self._description())
        self._state = None

    def agree(self, number: int) -> int:
        return self._placement.agree(number)

    def _description(self) -> Description:
        assert self.recipe.optimizer is not None
        return Description(
            self.recipe.optimizer, self.recipe.schedule, self._program.namings, self._program.scaler
        )


def _copy(state: State) -> State:
    return jax.tree.map(lambda array: jax.device_put(array, may_alias=False), state)


@functools.partial(jax.jit, static_argnums=0)
def _score(loss: spec.Loss | LossFunction, output: Output, target: Target) -> tuple[Scalar, Scalar]:
    return losses.summed(loss, output, target), losses.divisor(loss, target, output.ndim)
