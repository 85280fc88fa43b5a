"""What `Series` and `MultiSeries` share: each acts as an array whose entries are series."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxseries._core import checks, indexing, read
from jaxseries._core.call import Result
from jaxseries._core.truncated import Truncated
from jaxseries._numbers import wide
from jaxseries._numbers.wide import Number
from jaxseries._ops import batches, linear, powers, products, quotients
from jaxseries._wide.primitive import widely

_Operator = Callable[["SeriesArray", Truncated | ArrayLike], Result]


def _operator(f: Callable[..., Result]) -> tuple[_Operator, _Operator]:
    """Returns an operator and its reflected form, which take a number or array as a constant."""
    return lambda x, y: f(x, x._operand(y)), lambda x, y: f(x._operand(y), x)


class SeriesArray(Truncated):
    """Gives a series its batch axes and its operators."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes NumPy hand `array * series` to `__rmul__`.
    __hash__ = None  # type: ignore[assignment]  # As for an array, since `==` compares values.

    @property
    @abc.abstractmethod
    def coeffs(self) -> Array:
        """All the known coefficients, on the last axis."""

    @property
    @abc.abstractmethod
    def stored(self) -> Array:
        """Those of them that are held in memory."""

    @property
    @abc.abstractmethod
    def _terms(self) -> int:
        """How many coefficients are known."""

    @abc.abstractmethod
    def _with(self, coeffs: Number) -> Self:
        """Returns a series of the same kind and length, with other stored coefficients."""

    @abc.abstractmethod
    def _operand(self, other: Truncated | ArrayLike) -> Truncated:
        """Returns the other operand of an operator as a series."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the leading axes."""
        return self._coeffs.shape[:-1]

    @property
    def ndim(self) -> int:
        """How many batch axes there are."""
        return self._coeffs.ndim - 1

    @property
    def dtype(self) -> np.dtype:
        """The coefficients' dtype."""
        return self._coeffs.dtype

    def to_array(self) -> Array:
        """Returns all the known coefficients, which is `coeffs`."""
        return self.coeffs

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{type(self).__name__}: it is no array of numbers. For its coefficients, call "
            "s.to_array(). For a function of the series, call jaxseries' own, as in js.exp(s), or "
            "js.taylor(f, s)."
        )

    def __getitem__(self, index: Any) -> Self:
        """Indexes the batch. Out of range, it raises IndexError.

        A traced index gives NaN there instead. So its result stores every known coefficient.
        """
        return self._with(indexing.rows(self._coeffs, self._terms, index))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError(
                f"{type(self).__name__}: there is no batch axis to count or iterate over. For the "
                "coefficients, use s.known, s.coefficient(k) or s.to_array()."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        """Is True, as for any object: `__len__` would otherwise decide."""
        return True

    def sum(self, axis: int | Sequence[int] | None = None) -> Self:
        """Adds the series along these batch axes, by default all."""
        given = range(self.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
        axes = tuple(checks.batch_axis("sum", a, self.ndim, False) for a in given)
        if isinstance(self._coeffs, wide.Wide):
            return self._with(_wide_sum(self._coeffs, axes))
        return self._with(jnp.sum(self._coeffs, axes))

    def reshape(self, shape: int | Sequence[int], *more: int) -> Self:
        """Gives the batch another shape, in which one size may be -1."""
        like = jax.ShapeDtypeStruct(self.shape, bool)
        sizes = jax.eval_shape(lambda x: x.reshape(shape, *more), like).shape
        return self._with(wide.each(lambda v: jnp.reshape(v, (*sizes, self._length)), self._coeffs))

    @property
    def T(self) -> Self:
        """The series with the batch axes reversed."""
        axes = (*reversed(range(self.ndim)), self.ndim)
        return self._with(wide.each(lambda v: jnp.transpose(v, axes), self._coeffs))

    __add__, __radd__ = _operator(linear.add)
    __sub__, __rsub__ = _operator(linear.sub)
    __mul__, __rmul__ = _operator(products.mul)
    __truediv__, __rtruediv__ = _operator(quotients.div)
    __matmul__, __rmatmul__ = _operator(batches.matmul)
    __rpow__ = _operator(powers.pow)[1]

    def __pow__(self, p: Truncated | ArrayLike) -> Self:
        return powers.pow(self, p)

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        """Says, for each batch entry, whether all the coefficients that both know are equal."""
        if not (isinstance(other, Truncated) or read.holds_numbers(other)):
            return NotImplemented
        return batches.equal(self, self._operand(other))  # type: ignore[arg-type]

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __neg__(self) -> Self:
        return linear.neg(self)

    def __pos__(self) -> Self:
        return self


@functools.partial(jax.jit, static_argnums=1)
def _wide_sum(x: wide.Wide, axes: tuple[int, ...]) -> wide.Wide:
    return widely(lambda v: v.sum(axes), [x])
