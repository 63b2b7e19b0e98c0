"""Reverse-mode differentiation of single numbers: what both frameworks do, small enough to read."""

import math
from numbers import Real

import numpy as np

# As in the frameworks, log(0) is -inf and (-1) ** 0.5 is NaN, where Python's own would raise.
_ieee = np.errstate(all="ignore")


class Value:
    """A number that remembers the values it was made from, and its slope along each.

    Attributes:
        data: The number.
        grad: The sum of what each `backward` has found for it, as in PyTorch.
    """

    __slots__ = ("_slopes", "data", "grad")

    def __init__(self, data: float, *slopes: tuple["Value", float]) -> None:
        if not isinstance(data, float | Real):
            raise TypeError(f"a Value holds one real number, not {data!r}")
        self.data, self.grad, self._slopes = float(data), 0.0, slopes

    def __repr__(self) -> str:
        return f"Value(data={self.data:g}, grad={self.grad:g})"

    def __add__(self, other: "Value | float") -> "Value":
        other = _lift(other)
        return Value(self.data + other.data, (self, 1.0), (other, 1.0))

    def __mul__(self, other: "Value | float") -> "Value":
        other = _lift(other)
        return Value(self.data * other.data, (self, other.data), (other, self.data))

    @_ieee
    def __truediv__(self, other: "Value | float") -> "Value":
        other = _lift(other)
        divisor = np.float64(other.data)
        quotient = self.data / divisor
        return Value(quotient, (self, 1 / divisor), (other, -quotient / divisor))

    @_ieee
    def __pow__(self, other: "Value | float") -> "Value":
        other = _lift(other)
        base, exponent = np.float64(self.data), other.data
        power = base**exponent
        # x ** 0 and 0 ** x are flat, where the formulas would give 0 * inf.
        along_base = 0.0 if exponent == 0 else exponent * base ** (exponent - 1)
        along_exponent = 0.0 if base == 0 and exponent >= 0 else power * np.log(base)
        return Value(power, (self, along_base), (other, along_exponent))

    def __neg__(self) -> "Value":
        return self * -1

    def __sub__(self, other: "Value | float") -> "Value":
        return self + -_lift(other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Value":
        return Value(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return Value(other) / self

    def __rpow__(self, other: float) -> "Value":
        return Value(other) ** self

    def relu(self) -> "Value":
        """The slope at 0 is 0."""
        return Value(0.0) if self.data <= 0 else Value(self.data, (self, 1.0))

    def tanh(self) -> "Value":
        result = math.tanh(self.data)
        return Value(result, (self, 1 - result**2))

    @_ieee
    def exp(self) -> "Value":
        result = np.exp(self.data)
        return Value(result, (self, result))

    @_ieee
    def log(self) -> "Value":
        return Value(np.log(self.data), (self, np.reciprocal(self.data)))

    @_ieee
    def backward(self) -> None:
        """Adds this value's derivative to the `grad` of every value that it was made from."""
        # A value passes its gradient on only once all its uses have reported, which is a
        # topological order. Stacks take the place of recursion, so a graph may be of any depth.
        uses, stack = {self: 0}, [self]
        while stack:
            for source, _ in stack.pop()._slopes:
                if source not in uses:
                    stack.append(source)
                uses[source] = uses.get(source, 0) + 1

        found, ready = {self: 1.0}, [self]
        while ready:
            value = ready.pop()
            value.grad += float(found[value])
            for source, slope in value._slopes:
                found[source] = found.get(source, 0.0) + slope * found[value]
                uses[source] -= 1
                if not uses[source]:
                    ready.append(source)


def _lift(operand: Value | float) -> Value:
    return operand if isinstance(operand, Value) else Value(operand)
