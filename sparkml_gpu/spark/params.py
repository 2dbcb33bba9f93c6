"""Declares a Param once, with its default, its range and its accessors."""

import math
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

from pyspark.ml.param import Param, Params, TypeConverters

from sparkml_gpu.devices.selection import DEVICE_NAMES
from sparkml_gpu.errors import InputError
from sparkml_gpu.spark.foreign_keywords import advice

T = TypeVar("T")
Owner = TypeVar("Owner", bound=Params)

_NO_DEFAULT: Any = object()


class Declared(Param[T]):
    """A Param that knows its default; `StageParams` applies it."""

    def __init__(
        self,
        name: str,
        doc: str,
        convert: Callable[[Any], T],
        default: T = _NO_DEFAULT,
        *,
        valid: Callable[[T], bool] = lambda value: True,
        expected: str = "",
    ) -> None:
        def checked(value: Any) -> T:
            converted = convert(value)
            if not valid(converted):
                raise InputError(f"{name} is {value!r}; it must be {expected}.")
            return converted

        super().__init__(Params._dummy(), name, doc, checked)
        self.default = default


def whole_number(
    name: str, doc: str, default: int = _NO_DEFAULT, *, low: int, high: int = 2**31 - 1
) -> Declared[int]:
    return Declared(
        name,
        doc,
        TypeConverters.toInt,
        default,
        valid=lambda value: low <= value <= high,
        expected=f"from {low} to {high}",
    )


def non_negative(name: str, doc: str, default: float = _NO_DEFAULT) -> Declared[float]:
    return Declared(
        name,
        doc,
        TypeConverters.toFloat,
        default,
        valid=lambda value: 0 <= value < math.inf,
        expected="finite and at least 0",
    )


def between(name: str, doc: str, default: float, low: float, high: float) -> Declared[float]:
    return Declared(
        name,
        doc,
        TypeConverters.toFloat,
        default,
        valid=lambda value: low < value < high,
        expected=f"above {low:g} and below {high:g}",
    )


def fraction(name: str, doc: str, default: float = _NO_DEFAULT) -> Declared[float]:
    return Declared(
        name,
        doc,
        TypeConverters.toFloat,
        default,
        valid=lambda value: 0 < value <= 1,
        expected="above 0 and at most 1",
    )


def choice(name: str, doc: str, default: str, options: tuple[str, ...]) -> Declared[str]:
    """One of some words, in any letter case, as MLlib takes them."""
    return Declared(
        name,
        f"{doc} One of {', '.join(options)}.",
        TypeConverters.toString,
        default,
        valid=lambda value: value.lower() in map(str.lower, options),
        expected=f"one of {', '.join(options)}",
    )


class _Accessor(Generic[T]):
    def __init__(self, param: Param[T]) -> None:
        self._name = param.name
        self._doc = param.doc


class getter(_Accessor[T]):
    """`getMaxDepth = getter(maxDepth)` declares the usual method."""

    def __get__(self, stage: Params | None, owner: type) -> Callable[[], T]:
        def get(self_: Params) -> Any:
            return self_.getOrDefault(self._name)

        get.__doc__ = f"Gets {self._name}. {self._doc}"
        return get.__get__(stage, owner)  # type: ignore[no-any-return]


class setter(_Accessor[T]):
    """`setMaxDepth = setter(maxDepth)` declares the usual method, which returns its stage."""

    @overload
    def __get__(self, stage: None, owner: type[Owner]) -> Callable[[Owner, T], Owner]: ...

    @overload
    def __get__(self, stage: Owner, owner: type[Owner]) -> Callable[[T], Owner]: ...

    def __get__(self, stage: Params | None, owner: type) -> Any:
        def set_(self_: Owner, value: T) -> Owner:
            return self_._set(**{self._name: value})

        set_.__doc__ = f"Sets {self._name}. {self._doc}"
        return set_.__get__(stage, owner)


class StageParams(Params):
    """The base of every stage: applies declared defaults, and checks keyword names."""

    def __init__(self) -> None:
        super().__init__()
        self._apply_defaults()

    def _apply_defaults(self) -> None:
        # pyspark's mixins set their defaults on the way back from `super().__init__()`, so list
        # our mixins before theirs where both have a default, as for `seed`.
        for param in self.params:
            if isinstance(param, Declared) and param.default is not _NO_DEFAULT:
                self._setDefault(**{param.name: param.default})
        self._setDefault(**self._family_defaults())

    def _family_defaults(self) -> dict[str, Any]:
        """Defaults for Params that several families of stages share, each with its own."""
        return {}

    def _set_keywords(self, keywords: dict[str, Any]) -> Self:
        """Sets Params by name. None leaves one as it is."""
        names = [param.name for param in self.params]
        if unknown := [name for name in keywords if name not in names]:
            stage = type(self).__name__
            lines = (f"{stage} has no Param '{name}'. {advice(name, names)}" for name in unknown)
            raise TypeError("\n".join(lines))
        return self._set(**{name: value for name, value in keywords.items() if value is not None})

    def _required(self, param: Param[T]) -> T:
        if not self.isDefined(param):
            raise InputError(f"{type(self).__name__} needs {param.name} to be set.")
        return self.getOrDefault(param)

    def _optional(self, param: Param[T]) -> T | None:
        """The value, or None where it is unset or, as MLlib's column names may be, empty."""
        value = self.getOrDefault(param) if self.isDefined(param) else None
        return None if value == "" else value


class HasDevice(StageParams):
    device = choice(
        "device", "Where kernels run; auto takes a GPU if one works.", "auto", DEVICE_NAMES
    )
    getDevice = getter(device)
    setDevice = setter(device)
