"""`ode` and `root`, beside heyoka, a hand-written scan, `taylor` and diffrax."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import Array, lax

import jaxseries as js
from benchmarks.timing import Task, assert_same, compile_seconds, compiled, header, race, row

ORDER, ROWS = 20, 4096
_DEGREES = np.arange(ORDER + 1)[:, None]


def lorenz(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def kepler(x: Any, y: Any, u: Any, v: Any) -> tuple[Any, ...]:
    pull = -((x**2 + y**2) ** -1.5)
    return u, v, pull * x, pull * y


def _lagged(a: Array, k: Array) -> Array:
    """Returns a[k - j] for each j. The scans keep the degree first, and the trajectories last."""
    return jnp.where(k >= _DEGREES, jnp.roll(a[::-1], k + 1, 0), 0)


def lorenz_by_hand(starts: Array) -> Array:
    def step(s: Array, k: Array) -> tuple[Array, None]:
        (x, y, z), (xy, xz) = s[:, k], (_lagged(s[0], k) * s[1:]).sum(1)
        rates = 10 * (y - x), 28 * x - xz - y, xy - 8 / 3 * z
        return s.at[:, k + 1].set(jnp.stack(rates) / (k + 1)), None

    start = jnp.zeros((3, ORDER + 1, ROWS)).at[:, 0].set(starts.T)
    return lax.scan(step, start, jnp.arange(ORDER))[0].transpose(2, 0, 1)


def kepler_by_hand(starts: Array) -> Array:
    def step(state: tuple[Array, ...], k: Array) -> tuple[tuple[Array, ...], None]:
        s, square, pull = state
        x, y = _lagged(s[0], k), _lagged(s[1], k)
        square = square.at[k].set((x * s[0] + y * s[1]).sum(0))
        later = (_lagged(square, k) * (0.5 * _DEGREES - 1.5 * k) * pull).sum(0) / (k * square[0])
        pull = pull.at[k].set(jnp.where(k == 0, first, later))
        rates = s[2, k], s[3, k], (x * pull).sum(0), (y * pull).sum(0)
        return (s.at[:, k + 1].set(jnp.stack(rates) / (k + 1)), square, pull), None

    zeros, first = jnp.zeros((4, ORDER + 1, ROWS)), kepler(*starts.T)[2] / starts[:, 0]
    start = zeros.at[:, 0].set(starts.T), zeros[0], zeros[0]
    return lax.scan(step, start, jnp.arange(ORDER))[0][0].transpose(2, 0, 1)


def _heyoka(f: Callable[..., Any], starts: np.ndarray, **options: Any) -> Any:
    """Returns heyoka's integrator for these starts: a batch, unless they are long doubles."""
    import heyoka  # Only needed here.

    xs = heyoka.make_vars(*"abcd"[: starts.shape[-1]])
    system = list(zip(xs, f(*xs), strict=True))
    if starts.ndim == 1:
        return heyoka.taylor_adaptive(system, starts, fp_type=np.longdouble)
    return heyoka.taylor_adaptive_batch(system, starts.T.copy(), **options)


def ode_steps() -> None:
    """The coefficients of one step of order 20, for 4,096 trajectories."""
    header(
        "system",
        "µs for each",
        "over heyoka",
        "over heyoka, tuned",
        "over a scan",
        "first call, s",
        "over the scan's",
    )
    noise = np.random.default_rng(0).uniform(0, 0.1, (ROWS, 4))
    for f, by_hand, starts in (
        (lorenz, lorenz_by_hand, 1 + noise[:, :3]),
        (kepler, kepler_by_hand, noise + np.array([1, 0, 0, 1])),
    ):
        ours = jax.vmap(lambda x, f=f: js.ode(lambda x, t: jnp.stack(f(*x)), x, ORDER + 1))
        tasks = [compiled(ours, starts), compiled(by_hand, starts)]
        series = tasks[0]()
        assert_same(series, tasks[1]())
        tuned = {"fast_math": True, "force_avx512": True}
        forms = [(4, {}), (8, {}), (4, tuned), (8, tuned), (16, tuned)]
        for lanes, options in forms:
            peer = _heyoka(f, starts[:lanes], **options)
            peer.step(write_tc=True)
            assert_same(series[:lanes], peer.tc.transpose(2, 0, 1))
            # Its loop over the steps is in C++. This many make up one step of all the rows.
            steps = ROWS // lanes
            tasks.append(functools.partial(peer.propagate_for, [1e9] * lanes, max_steps=steps))
        own, scan, *others = race(*tasks, seconds=4)
        turns = [[compile_seconds(g, starts, rounds=1) for g in (ours, by_hand)] for _ in range(8)]
        first = np.min(turns, 0)
        ratios = own / min(others[:2]), own / min(others), own / scan
        row(f.__name__, own / ROWS * 1e6, *ratios, first[0], first[0] / first[1])


def long_solves() -> None:
    """Long series of positive families, against one `taylor` of the same f."""

    def trees(k: int) -> Any:
        return mpmath.mpf(k) ** (k - 1) / mpmath.factorial(k) / mpmath.exp(k)

    def branching(m: int) -> Callable[[int], Any]:
        scale = mpmath.mpf((m - 1) ** (m - 1) / m**m)
        return lambda k: mpmath.binomial(m * k, k) / ((m - 1) * k + 1) * scale**k

    cases = {
        "y = z exp(y - 1)": (js.root, lambda y, z: y - z * jnp.exp(y - 1), 0.0, trees),
        "y = 1 + z y²/4": (js.root, lambda y, z: y - 1 - z * y**2 / 4, 1.0, branching(2)),
        "y = 1 + 4 z y³/27": (js.root, lambda y, z: y - 1 - z * y**3 * (4 / 27), 1.0, branching(3)),
        "x' = x²": (js.ode, lambda x, t: x**2, 1.0, lambda k: 1),
        "x' = exp x": (js.ode, lambda x, t: jnp.exp(x), 0.0, lambda k: 1 / k),
        "x' = xy, y' = x²": (js.ode, lambda x, t: x[0] * x[::-1], np.ones(2), lambda k: 1),
    }
    header("equation", "terms", "over `taylor`", "relative error", "gradient", "compile, s")
    for name, (solver, f, start, exact) in cases.items():
        for n in (2**14, 2**20):

            def solve(a: Array, solver=solver, f=f, start=start, n=n) -> Array:
                scaled = start * a if solver is js.ode else start
                return solver(lambda y, z: f(y, a * z), scaled, n)

            def expand(y: Array, f=f, n=n) -> Array:
                return js.taylor(f, js.Series(y), js.Series.variable(n)).coeffs

            ours = compiled(solve, 1.0)
            ks = np.linspace(1, n - 1, 1000).astype(int)
            error = abs(ours()[..., ks] / np.array([exact(int(k)) for k in ks], float) - 1).max()
            gradient = compiled(jax.value_and_grad(lambda a, solve=solve: solve(a).sum()), 1.0)
            own, once, both = race(ours, compiled(expand, ours()), gradient, rounds=3)
            seconds = compile_seconds(solve, 1.0, rounds=1)
            row(name, n, own / once, f"{error:.0e}", both / own, seconds)


def integrator() -> None:
    """The example's integrator and diffrax's Dopri8, on 256 orbits near Arenstorf's."""
    import diffrax  # Only needed here.

    example = importlib.import_module("examples.arenstorf_orbit")
    f, end, moon = example.three_bodies, example.PERIOD / 2, np.longdouble(example.MOON)
    starts = example.START + [0, 0, 0, 1e-3] * np.linspace(-1, 1, 256)[:, None]

    def exact(x: Any, y: Any, u: Any, v: Any) -> tuple[Any, ...]:
        one, power = np.longdouble(1), np.longdouble(-1.5)
        earth = (one - moon) * ((x + one) * (x + one) + y * y) ** power
        pull = one - earth - moon * (x * x + y * y) ** power
        return u, v, pull * x + (one - moon) - earth + (v + v), pull * y - (u + u)

    reference, truth = _heyoka(exact, starts[0].astype(np.longdouble)), []
    for start in starts:
        reference.time, reference.state[:] = np.longdouble(0), start
        reference.propagate_until(np.longdouble(end))
        truth.append(reference.state.copy())

    def taylor(order: int, x: Array, tolerance: Array) -> Array:
        step = functools.partial(example.step, f, end, order, tolerance)
        return lax.while_loop(lambda s: s[0] < end, step, (jnp.zeros(()), x, jnp.zeros_like(x)))[1]

    def dopri8(x: Array, tolerance: Array) -> Array:
        term, control = diffrax.ODETerm(lambda t, x, _: f(x, t)), diffrax.PIDController
        options = {"stepsize_controller": control(tolerance, tolerance), "throw": False}
        options |= {"adjoint": diffrax.ForwardMode(), "max_steps": None}  # A plain while_loop.
        return diffrax.diffeqsolve(term, diffrax.Dopri8(), 0, end, None, x, **options).ys[0]

    def loosest(solve: Callable[..., Array], target: float) -> tuple[Task, float]:
        """Returns the task at the loosest tolerance whose median error meets the target."""
        run = jax.jit(jax.vmap(solve, (0, None)))
        for tolerance in 10 ** np.arange(-9, -17.1, -0.25):
            error = float(np.median(abs(np.asarray(run(starts, tolerance)) - truth).max(-1)))
            if error <= target:
                return functools.partial(run, jnp.asarray(starts), tolerance), error
        raise ValueError(f"No tolerance gives an error of {target}.")

    header("order", "error", "Dopri8's error", "ms", "times faster than Dopri8")
    peer, theirs = loosest(dopri8, 1e-12)
    for order in (12, 16, 20):
        ours, error = loosest(functools.partial(taylor, order), theirs)
        own, other = race(ours, peer, seconds=3)
        row(order, f"{error:.1e}", f"{theirs:.1e}", own * 1e3, other / own)
