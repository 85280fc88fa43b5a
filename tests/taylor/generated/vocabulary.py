"""The functions that a program may call, in JAX and in mpmath."""

import operator

import jax
import jax.numpy as jnp
import mpmath as mp
from jax import lax
from jax.scipy import special


@jax.custom_jvp
def tabled_exp(x):
    """Its body has no slope, so its rule is what it means."""
    return lax.stop_gradient(jnp.exp(x))


tabled_exp.defjvps(lambda t, y, x: t * y)


@jax.custom_vjp
def ruled_sin(x):
    return jnp.sin(x)


ruled_sin.defvjp(lambda x: (jnp.sin(x), x), lambda x, ct: (ct * jnp.cos(x),))


@jax.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, ct: (jnp.clip(ct, -0.1, 0.1),))


def _newton_root(x):
    def better(y):
        return (y + (1 + x * x) / y) / 2

    return lax.while_loop(
        lambda y: abs(y - better(y)) > 64 * jnp.finfo(y.dtype).eps * y, better, jnp.ones_like(x)
    )


def _counted_down(x):
    return lax.while_loop(lambda y: y > 0, lambda y: y - 1, jnp.tanh(x) * 2 + 1)


def _pooled(*xs):
    return lax.reduce_window(jnp.stack(xs), -jnp.inf, lax.max, (2,), (1,), "VALID").sum()


def _guarded(a, b):
    return jnp.where(b == 0, 1, a / jnp.where(b == 0, 1, b))


JAX = {
    **{
        name: getattr(jnp, name)
        for name in """
            abs arctan cbrt ceil cos cosh exp expm1 floor fmod hypot log log1p maximum minimum round
            sign sin sinc sqrt tanh
            """.split()  # noqa: SIM905
    },
    "erf": special.erf,
    "gammaln": special.gammaln,
    "i0": special.i0,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "clip": lambda x: jnp.clip(x, 0, 1),
    "truncated": lambda x: x.astype(int).astype(x.dtype),
    "if_less": lambda a, b, c, d: jnp.where(a < b, c, d),
    "if_not_less": lambda a, b, c, d: lax.cond(a >= b, lambda: c, lambda: d),
    "if_equal": lambda a, b, c, d: jnp.where(a == b, c, d),
    "median": lambda *xs: jnp.sort(jnp.stack(xs))[1],
    "second": lambda *xs: lax.top_k(jnp.stack(xs), 2)[0][1],
    "greatest": lambda *xs: jnp.stack(xs).max(),
    "place_of_least": lambda *xs: jnp.stack(xs).argmin().astype(xs[0].dtype),
    "running": lambda *xs: lax.cummax(jnp.stack(xs)).sum(),
    "pooled": _pooled,
    "scattered": lambda a, b, c: a[None].at[jnp.array([0, 0])].min(jnp.stack([b, c]))[0],
    "guarded": _guarded,
    "iterated": lambda x: lax.fori_loop(0, 3, lambda _, y: abs(jnp.sin(y) - x / 2), x),
    "counted_down": _counted_down,
    "newton_root": _newton_root,
    "tabled_exp": tabled_exp,
    "ruled_sin": ruled_sin,
    "clip_gradient": clip_gradient,
}


def _chopped(x, edge=0):
    """Even mpmath rounds, so what is this close to an edge is on it."""
    return edge if abs(x - edge) < mp.mpf(10) ** (60 - mp.mp.dps) else x


def _whole(f):
    return lambda x: f(_chopped(x, mp.nint(2 * x) / 2))


def _real(f):
    def apply(*xs):
        y = f(*(_chopped(x) for x in xs))
        return y if isinstance(y, mp.mpf) else mp.nan

    return apply


def _truncated(x):
    return _whole(mp.floor if x > 0 else mp.ceil)(x)


def _choice(holds):
    return lambda a, b, c, d: c if holds(_chopped(a - b), 0) else d


def _place_of_least(*xs):
    return mp.mpf([_chopped(x - min(xs)) for x in xs].index(0))


def _iterated(x):
    y = x
    for _ in range(3):
        y = abs(mp.sin(y) - x / 2)
    return y


def _count_down(x):
    y = mp.tanh(x) * 2 + 1
    while _chopped(y) > 0:
        y -= 1
    return y


MPMATH = {
    **{name: getattr(mp, name) for name in "cos cosh erf exp expm1 hypot sin tanh".split()},  # noqa: SIM905
    **{name: _real(getattr(mp, name)) for name in ("log", "log1p", "sqrt")},
    "abs": abs,
    "arctan": mp.atan,
    "cbrt": lambda x: mp.sign(_chopped(x)) * mp.cbrt(abs(x)),
    "ceil": _whole(mp.ceil),
    "floor": _whole(mp.floor),
    "fmod": lambda a, b: a - b * _truncated(a / b),
    "round": _whole(mp.nint),
    "maximum": max,
    "minimum": min,
    "sign": lambda x: mp.sign(_chopped(x)),
    "sinc": mp.sincpi,
    "gammaln": mp.loggamma,
    "i0": lambda x: mp.besseli(0, x),
    "relu": lambda x: max(x, mp.mpf(0)),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    "clip": lambda x: min(max(x, mp.mpf(0)), mp.mpf(1)),
    "truncated": _truncated,
    "if_less": _choice(operator.lt),
    "if_not_less": _choice(operator.ge),
    "if_equal": _choice(operator.eq),
    "median": lambda *xs: sorted(xs)[1],
    "second": lambda *xs: sorted(xs)[-2],
    "greatest": max,
    "place_of_least": _place_of_least,
    "running": lambda a, b, c: a + max(a, b) + max(a, b, c),
    "pooled": lambda a, b, c: max(a, b) + max(b, c),
    "scattered": min,
    "guarded": lambda a, b: a / b if _chopped(b) else mp.mpf(1),
    "iterated": _iterated,
    "counted_down": _count_down,
    "newton_root": lambda x: mp.sqrt(1 + x * x),
    "tabled_exp": mp.exp,
    "ruled_sin": mp.sin,
    "clip_gradient": lambda x: x,
}
