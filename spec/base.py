"""What every description shares: it is frozen, validated and survives a trip through JSON."""

from typing import Annotated, Any, ClassVar, Self

import pydantic

Probability = Annotated[float, pydantic.Field(ge=0, le=1)]
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]


class Spec(pydantic.BaseModel):
    """A description of something to compute, free of any framework.

    Its JSON names its class under `kind`, so `Optimizer.model_validate_json(adam_json)` gives
    back an `Adam`.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        polymorphic_serialization=True,
        defer_build=True,
    )
    _kinds: ClassVar[dict[str, type["Spec"]]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Spec._kinds[cls.__name__] = cls

    @pydantic.model_serializer(mode="wrap")
    def _write_kind(self, write_fields: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {"kind": type(self).__name__, **write_fields(self)}

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _read_kind(cls, data: Any, read_fields: pydantic.ValidatorFunctionWrapHandler) -> Any:
        if not isinstance(data, dict) or "kind" not in data:
            return read_fields(data)
        fields = dict(data)
        kind = fields.pop("kind")
        named = Spec._kinds.get(str(kind))
        if named is None or not issubclass(named, cls):
            raise ValueError(f"{kind!r} is not a kind of {cls.__name__}")
        return named(**fields)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return type(self)(**{**dict(self), **changes})

    def __repr_args__(self) -> list[tuple[str, Any]]:
        fields = type(self).model_fields
        return [
            (key, value) for key, value in self if key not in fields or value != fields[key].default
        ]

    def __str__(self) -> str:
        return repr(self)
