"""Trains a filter with a saturating output, using `jaxseries.autograd`.

It has one frozen parameter, accumulates over micro-batches, clips a gradient with a hook, and
reads the gradient at an intermediate value.
"""

import jax
import jax.numpy as jnp
import optax

import jaxseries as js
from jaxseries import autograd, tensor
from jaxseries.autograd import Variable

OPTIMIZER = optax.adamw(optax.cosine_decay_schedule(0.05, 300), weight_decay=1e-3)


def predict(params: dict, signals: jax.Array) -> jax.Array:
    feedback = autograd.hook(params["feedback"], lambda g: jnp.clip(g, -0.5, 0.5))
    filtered = js.div1p(params["gain"] * signals, feedback, 1, n=signals.shape[-1])
    return params["ceiling"] * jnp.tanh(autograd.tap("filtered", filtered))


def loss(params: dict, batch: tuple[jax.Array, jax.Array]) -> jax.Array:
    signals, targets = batch
    return tensor.norm2(predict(params, signals) - targets) / targets.size


@jax.jit
def train_step(model: dict, state: optax.OptState, micro_batches: tuple) -> tuple:
    def accumulate(model: dict, batch: tuple) -> tuple[dict, jax.Array]:
        value, (model, _) = autograd.backward(loss, model, batch)
        return model, value

    model, losses = jax.lax.scan(accumulate, autograd.zero_grads(model), micro_batches)
    trained = autograd.values(model, tracked_only=True)
    updates, state = OPTIMIZER.update(autograd.grads(model), state, trained)
    model = autograd.assign(model, optax.apply_updates(trained, updates))
    return autograd.clear_grads(model), state, losses.mean()


def main() -> None:
    truth = {"feedback": jnp.array([-0.9, 0.4]), "gain": 0.5, "ceiling": 2.0}
    signals = jax.random.normal(jax.random.key(0), (4, 8, 64))  # 4 micro-batches of 8 signals.
    data = signals, predict(truth, signals)
    start = {"feedback": jnp.zeros(2), "gain": 1.0, "ceiling": 2.0}
    model = {name: Variable(value, persistable=True) for name, value in start.items()}
    model = autograd.freeze(model, "ceiling")
    print(autograd.graph(loss, model, data), end="\n\n")

    state = OPTIMIZER.init(autograd.values(model, tracked_only=True))
    read_taps = jax.jit(autograd.tapped_grad(loss))
    for step in range(301):
        model, state, value = train_step(model, state, data)
        if step % 100 == 0:
            size = tensor.norm(read_taps(autograd.values(model), data)[1]["filtered"])
            print(f"step {step:3}: loss {value:.1e}, gradient at the filter's output {size:.1e}")
    for name, value in autograd.state(model).items():
        print(f"{name} = {jax.device_get(value).round(2)!s}")


if __name__ == "__main__":
    main()
