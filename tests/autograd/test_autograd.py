"""Variables, hooks, taps and the backward graph."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest, parameterized
from jax import lax

import jaxseries as js
from jaxseries import autograd, testing
from jaxseries.autograd import Variable, backward, tap, tapped_grad
from tests.sampling import sampled


def model():
    return {
        "layer": {"w": Variable([1.0, 2.0], persistable=True), "b": Variable(0.5)},
        "gain": Variable(3.0, stop_gradient=True, persistable=True),
    }


def loss(params, x):
    return params["gain"] * (params["layer"]["w"] @ x + params["layer"]["b"])


class VariableTest(testing.TestCase):
    @parameterized.parameters(
        (None, True, True, False),
        (None, False, True, True),
        (False, True, True, True),
        (True, False, True, False),
        (True, False, False, True),
    )
    def test_a_weak_setting_never_overrides_a_choice(self, flag, stop, weak, tracked):
        variable = Variable(1.0, stop_gradient=flag).with_stop_gradient(stop, weak=weak)
        self.assertEqual(variable.tracked, tracked)

    def test_a_weak_setting_gives_way_to_a_later_one(self):
        variable = Variable(1.0).with_stop_gradient(True, weak=True)
        self.assertTrue(variable.with_stop_gradient(False).tracked)

    @parameterized.parameters(lambda f: f, jax.jit)
    def test_gradients_accumulate(self, wrap):
        step, params = wrap(lambda p, x: backward(loss, p, x)), model()
        self.assertIsNone(params["layer"]["w"].grad)
        for _ in range(2):
            value, (params, _) = step(params, jnp.array([1.0, -1.0]))
        self.assert_close(value, -1.5)
        self.assert_close(autograd.grads(params), {"layer": {"w": [6, -6], "b": 6}, "gain": None})
        self.assertIsNone(params["gain"].grad)
        self.assertIsNone(autograd.clear_grads(params)["layer"]["w"].grad)

    def test_vmap_scan_and_aux(self):
        xs = jnp.eye(2)
        each = jax.vmap(lambda x: backward(loss, model(), x)[1][0]["layer"]["w"].grad)(xs)
        self.assert_close(each, 3 * xs)
        total = lax.scan(
            lambda p, x: (backward(loss, p, x)[1][0], None), autograd.zero_grads(model()), xs
        )[0]
        self.assert_close(total["layer"]["w"].grad, [3, 3])
        (_, aux), _ = backward(lambda x: (x * x, "note"), Variable(2.0), has_aux=True)
        self.assertEqual(aux, "note")

    def test_a_series_as_the_value(self):
        _, (s,) = backward(lambda s: (s * s)(1.0), Variable(js.Series([1.0, 1.0], 4)))
        self.assert_close(s.grad, js.Series([4.0, 4.0], 4))

    def test_a_stopped_leaf_is_never_differentiated(self):
        opaque = jax.custom_vjp(jnp.sin)
        opaque.defvjp(lambda x: self.fail("differentiated"), lambda *_: self.fail("differentiated"))
        _, (a, _) = backward(
            lambda a, b: a * opaque(b), Variable(1.0), Variable(1.0, stop_gradient=True)
        )
        self.assert_close(a.grad, np.sin(1.0))

    def test_adamw_does_not_move_a_frozen_leaf(self):
        params, optimizer = autograd.freeze(model(), "layer/b"), optax.adamw(0.1, weight_decay=0.5)
        trained = autograd.values(params, tracked_only=True)
        _, (params, _) = backward(loss, params, jnp.ones(2))
        updates, _ = optimizer.update(autograd.grads(params), optimizer.init(trained), trained)
        params = autograd.assign(params, optax.apply_updates(trained, updates))
        expected = {"layer": {"w": [0.85, 1.8], "b": 0.5}, "gain": 3}
        self.assert_close(autograd.values(params), expected, atol=1e-8)

    @parameterized.parameters(lambda f: f, jax.jit)
    def test_a_direction(self, wrap):
        def f(x):
            return {"y": x**2, "s": js.Series(3 * x, 5), "i": jnp.argmax(x)}, x[0]

        ct = {"y": [1, 10], "s": js.Series([0.0, 1.0], 5), "i": None}
        step = wrap(lambda x: backward(f, x, has_aux=True, cotangent=ct))
        (result, aux), (x,) = step(Variable(np.float32([1, 2])))
        self.assert_close((result["y"], aux, x.grad), ([1, 4], 1, np.float32([2, 43])))

    @parameterized.parameters((None,), (1.0,))
    def test_inside_shard_map(self, cotangent):
        mesh, rows = jax.make_mesh((2,), ("rows",)), jax.P("rows")

        @jax.shard_map(mesh=mesh, in_specs=rows, out_specs=rows)
        def gradient(x):
            return backward(lambda x: x @ x, Variable(x), cotangent=cotangent)[1][0].grad

        x = jax.device_put(np.arange(4.0), jax.NamedSharding(mesh, rows))
        self.assert_close(gradient(x), [0, 2, 4, 6])

    def test_a_constant_result(self):
        self.assert_close(backward(lambda x: 2.0, Variable(1.0))[1][0].grad, 0)

    def test_complex_gradients_are_not_conjugated(self):
        _, (z,) = backward(lambda z: jnp.abs(z) ** 2, Variable(3 + 4j))
        self.assert_close(z.grad, 6 - 8j)

    def test_a_slot_keeps_a_wider_dtype(self):
        w = Variable(jnp.bfloat16(1), grad=jnp.float32(5))
        w = autograd.assign(autograd.zero_grads(w), 2.0)
        w = lax.fori_loop(0, 1000, lambda _, w: backward(lambda w: w, w)[1][0], w)
        self.assert_close((w.value, autograd.grads(w)), (jnp.bfloat16(2), np.float32(1000)))

    @parameterized.parameters((1.0,), (np.float16(1),), (jnp.asarray(1.0),), (1,))
    def test_any_other_slot_has_the_dtype_of_the_value(self, grad):
        w = Variable(jnp.float32(1), grad=grad)
        self.assert_close(w.accumulate(np.float64(1)).grad, np.float32(2))

    @parameterized.parameters(
        (
            lambda: autograd.assign({"a": {"b": 1.0}}, {"a": {"b": 2.0}}),
            r"\['a/b'\].*not Variables",
        ),
        (lambda: backward(jnp.sin, 1.0), "no argument holds a Variable"),
        (lambda: autograd.state({"w": Variable(1.0)}), "persistable=True"),
        (lambda: autograd.load_state({"w": Variable(1.0)}, {}), "persistable=True"),
    )
    def test_warns_of_what_has_no_effect(self, call, pattern):
        with self.assertWarnsRegex(UserWarning, pattern) as caught:
            call()
        self.assertEqual(caught.filename, __file__)

    def test_an_unchanged_constant_gives_no_warning(self):
        tree = {"w": Variable(1.0), "c": jnp.ones(2), "name": "layer"}
        with warnings.catch_warnings(action="error"):
            for tracked_only in (False, True):
                new = autograd.values(tree, tracked_only=tracked_only) | {"w": 2.0}
                self.assert_close(autograd.values(autograd.assign(tree, new)), tree | {"w": 2})

    @parameterized.parameters(
        (lambda: autograd.freeze(model(), "layr"), ValueError, "matches no Variable"),
        (lambda: backward(jnp.sin, Variable([1.0])), TypeError, "Pass cotangent="),
        (lambda: backward(jnp.sin, Variable(1j)), TypeError, "Pass cotangent="),
        (lambda: backward(jnp.sin, Variable([1.0]), cotangent=1.0), ValueError, "cotangent.*shape"),
        (lambda: Variable(1.0, stop_gradient="no"), TypeError, "Python bool"),
        (lambda: Variable(1, stop_gradient=False), TypeError, "no gradient"),
        (lambda: Variable([1.0], grad=1.0), ValueError, "shape"),
    )
    def test_errors(self, call, error, pattern):
        with self.assertRaisesRegex(error, pattern):
            call()


class HookTest(testing.TestCase):
    @parameterized.parameters(lambda f: f, jax.jit)
    def test_clips_to_a_traced_limit(self, wrap):
        def f(x, limit):
            return 10 * autograd.hook(x, lambda g: jnp.clip(g, -limit, limit))

        gradient = jax.vmap(jax.grad(wrap(f)))(jnp.zeros(2), jnp.array([1.0, 20.0]))
        self.assert_close(gradient, [1, 10])

    def test_none_keeps_the_cotangent(self):
        seen = []
        self.assert_close(jax.grad(lambda x: 3 * autograd.hook(x, seen.append))(1.0), 3)
        self.assert_close(seen[0], 3)

    def test_must_keep_the_shape(self):
        with self.assertRaisesRegex(ValueError, "hook: fn turned shapes"):
            jax.grad(lambda x: autograd.hook(x, jnp.sum).sum())(jnp.ones(2))


def doubling(x):
    return lax.scan(lambda c, _: (2 * tap("c", c), None), x, length=3)[0]


class TapTest(testing.TestCase):
    def test_is_the_identity_elsewhere(self):
        self.assert_close(jax.value_and_grad(doubling)(1.0), (8, 8))
        self.assert_close(jax.hessian(lambda x: doubling(x) ** 2)(1.0), 128)

    def test_a_platforms_branch_is_the_only_one_lowered(self):
        nowhere = jax.extend.core.Primitive("lowered_nowhere")
        nowhere.def_abstract_eval(lambda x: x)

        def elsewhere(x):
            return nowhere.bind(lax.stop_gradient(x))

        def f(x):
            return lax.platform_dependent(x, rocm=elsewhere, default=lambda x: 3 * tap("h", x))

        self.assert_close(jax.jit(tapped_grad(f))(1.0), (3, {"h": 3}))

    def test_gives_a_gradient_per_step_and_per_element(self):
        self.assert_close(tapped_grad(doubling)(1.0), (8, {"c": [8, 4, 2]}))
        taps = tapped_grad(lambda x: jax.vmap(lambda v: tap("v", v) ** 2)(x).sum())(
            jnp.arange(3.0)
        )[1]
        self.assert_close(taps, {"v": [0, 2, 4]})
        self.assert_close(jax.vmap(tapped_grad(doubling))(jnp.ones(2))[1], {"c": [[8, 4, 2]] * 2})

    @sampled(["vs", "sv", "vsv", "svs", "vjss", "ssv"], quick=0, always=["vs", "vjss"])
    def test_axes_are_in_the_order_of_the_loops(self, loops):
        def f(x):
            return tap("h", x) ** 2 / 2

        for loop in reversed(loops):
            f = {"v": jax.vmap, "j": jax.jit, "s": lambda g: lambda x: lax.map(g, x)}[loop](f)
        shape = (*(5, 3, 3)[: len(loops.replace("j", ""))], 2)
        x = np.arange(np.prod(shape), dtype=float).reshape(shape)
        self.assert_close(tapped_grad(lambda x: f(x).sum())(x)[1], {"h": x})

    @parameterized.parameters(lambda p: p["gain"], lambda p: p["gain"].value)
    def test_takes_variables(self, read):
        self.assert_close(tapped_grad(lambda p: tap("h", read(p)) ** 2)(model()), (9, {"h": 6}))

    def test_a_warm_jit_neither_loses_nor_keeps_a_tap(self):
        inner = jax.jit(lambda x: tap("h", x) ** 2)
        with self.assert_no_leaks():
            for _ in range(2):
                self.assert_close(inner(3.0), 9)
                self.assert_close(tapped_grad(inner)(3.0), (9, {"h": 6}))
                self.assert_close(jax.jit(tapped_grad(inner))(3.0), (9, {"h": 6}))
        self.assert_close(tapped_grad(jnp.sin)(0.0), (0, {}))

    def test_series_checkpoint_and_cond(self):
        @jax.checkpoint
        def f(x):
            s = tap("s", js.Series([x, 1.0]))
            return lax.cond(x > 0, lambda: 5 * tap("yes", s(2.0)), lambda: tap("no", x))

        self.assert_close(tapped_grad(f)(1.0)[1], {"s": js.Series([5, 10]), "yes": 5, "no": 0})

    @parameterized.parameters(
        (lambda x: tap("h", tap("h", x)), "used twice"),
        (lambda x: jax.jit(doubling)(jax.jit(doubling)(x)), "used twice"),
        (lambda x: jax.vmap(lambda v: v * tap("h", x))(jnp.ones(2)).sum(), "sum over the batch"),
        (
            lambda x: jax.vmap(jax.jit(lambda v: v * tap("h", x)))(jnp.ones(2)).sum(),
            "sum over the batch",
        ),
        (lambda x: lax.while_loop(lambda c: c < 9, lambda c: 2 * tap("h", c), x), "inside while"),
        (lambda x: x * tap("h", 2), "integers"),
    )
    def test_errors(self, f, pattern):
        with self.assertRaisesRegex(ValueError, pattern):
            tapped_grad(f)(1.0)


class GraphTest(testing.TestCase):
    def test_a_library_op_is_one_node(self):
        g = autograd.graph(
            lambda x: js.tensor.norm2(js.exp(x)), jax.ShapeDtypeStruct((1000,), float)
        )
        self.assertEqual([n.name for n in g.nodes], ["args[0]", "exp", "norm2"])
        exp = g.outputs[0].grad_node.edges[0].grad_node
        self.assertEqual((exp.name, exp.shapes, exp.residual_bytes), ("exp", ((1000,),), 8000))

    def test_slots_and_ranks(self):
        g = autograd.graph(lambda x: (*jnp.split(x, 2), *lax.sort((x, 2 * x))), jnp.ones(4))
        self.assertEqual([(o.slot, o.rank) for o in g.outputs], [(0, 0), (0, 1), (0, 0), (1, 0)])

    @parameterized.parameters(
        (lax.stop_gradient, "stop_gradient passes no gradient"),
        (lambda x: jnp.sin(jnp.round(x)), "round passes no gradient"),
        (lambda x: x > 0, "gt passes no gradient"),
        (lambda x: js.tensor.argmax_as(x, (1,)), "argmax_as passes no gradient"),
        (lambda x: jnp.ones(2), "a constant"),
    )
    def test_says_why_a_gradient_is_zero(self, f, reason):
        g = autograd.graph(f, jnp.ones(2))
        (output,) = g.outputs
        self.assertEqual(
            (output.grad_node, output.stop_gradient, output.reason), (None, True, reason)
        )
        self.assertIn("no gradient reaches args[0]", str(g))

    def test_follows_variables(self):
        g = autograd.graph(lambda p, x: (loss(p, x), 2 * p["gain"]), model(), jnp.ones(2))
        self.assertEqual([o.stop_gradient for o in g.outputs], [False, True])
        self.assertIn("args[0]['gain'] is not tracked", str(g))

    def test_dot(self):
        text = autograd.graph(js.exp, jnp.ones(2)).to_dot()
        self.assertStartsWith(text, "digraph")
        self.assertContainsInOrder(["jaxseries.exp", "n1 -> n0", "out0 -> n1"], text)


if __name__ == "__main__":
    absltest.main()
