"""The backward graph of a function, from tracing alone."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax import Array
from jax.extend import core

from jaxseries._jax import interpreter, jaxprs
from jaxseries._jax.jaxprs import OP_PREFIX
from jaxseries._jax.trees import is_data, split
from jaxseries._jax.types import Jaxpr, PyTree
from jaxseries.autograd._variable import holds_variables, is_variable, values

# Primitives whose results are one list of like arrays: they share a slot, and differ in rank.
_LIST_RESULTS = ("split", "unstack")


@dataclasses.dataclass(frozen=True)
class Output:
    """Where the gradient of one value goes.

    Attributes:
      grad_node: the op that would receive it, or None if no gradient flows.
      slot: which result of that op the value is.
      rank: its place in that result, if the result is a list, as for `jnp.split`.
      shape: the value's shape.
      reason: why no gradient flows, or None if one does.
    """

    grad_node: "Node | None"
    slot: int
    rank: int
    shape: tuple[int, ...]
    reason: str | None = None

    @property
    def stop_gradient(self) -> bool:
        """Whether no gradient flows from this value to a tracked input."""
        return self.grad_node is None


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One op of the backward pass, or an input that accumulates a gradient.

    Attributes:
      name: a jaxseries function's name, a JAX primitive's, or the path of an input.
      kind: "jaxseries", "primitive" or "input".
      edges: for each operand, where this op sends its gradient.
      shapes: the shapes of its results.
      residual_bytes: what it keeps from the forward pass. An array that two ops keep counts twice.
    """

    name: str
    kind: str
    edges: tuple[Output, ...] = dataclasses.field(repr=False)
    shapes: tuple[tuple[int, ...], ...]
    residual_bytes: int


@dataclasses.dataclass(frozen=True)
class Graph:
    """A backward graph. `print` shows it as a table.

    Attributes:
      outputs: one entry for each leaf of the function's result.
      nodes: the ops that a gradient passes through, in the forward order.
      unreached: the tracked inputs that no gradient reaches.
    """

    outputs: tuple[Output, ...]
    nodes: tuple[Node, ...]
    unreached: tuple[str, ...]

    def _numbers(self) -> dict[Node | None, int]:
        return {node: i for i, node in enumerate(self.nodes)}

    def __str__(self) -> str:
        numbers = self._numbers()

        def target(edge: Output) -> str:
            place = f"[{edge.slot},{edge.rank}]" if edge.slot or edge.rank else ""
            return (
                f"#{numbers[edge.grad_node]}{place}" if edge.grad_node else f"none ({edge.reason})"
            )

        rows = [("node", "op", "shapes", "residual bytes", "gradient goes to")]
        for i, node in enumerate(self.nodes):
            shapes, edges = " ".join(map(str, node.shapes)), ", ".join(map(target, node.edges))
            rows.append((f"#{i}", _label(node), shapes, str(node.residual_bytes), edges))
        rows += [
            ("", f"output {i}", str(o.shape), "", target(o)) for i, o in enumerate(self.outputs)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines + [f"no gradient reaches {name}" for name in self.unreached])

    def to_dot(self) -> str:
        """Returns the graph in Graphviz's DOT language. Arrows follow the gradient."""
        numbers, lines = self._numbers(), []

        def add(key: str, label: str, shape: str, edges: Sequence[Output]) -> None:
            text = label.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'  {key} [label="{text}", shape={shape}];')
            lines.extend(
                f'  {key} -> n{numbers[e.grad_node]} [label="{e.shape}"];'
                for e in edges
                if e.grad_node
            )

        for i, node in enumerate(self.nodes):
            add(f"n{i}", f"{_label(node)}\n{node.residual_bytes} B", "box", node.edges)
        for i, output in enumerate(self.outputs):
            add(f"out{i}", f"output {i}\n{output.reason or ''}".strip(), "ellipse", [output])
        return "\n".join(["digraph backward {", *lines, "}"])


def _label(node: Node) -> str:
    return OP_PREFIX + node.name if node.kind == "jaxseries" else node.name


def _stopped(reason: str | None, shape: tuple[int, ...] = ()) -> Output:
    return Output(None, 0, 0, shape, reason)


def _depends(jaxpr: Jaxpr, sources: Sequence[bool]) -> list[bool]:
    """Says which results of a jaxpr are computed from the marked operands."""

    def handle(eqn: core.JaxprEqn, marks: list[bool]) -> list[bool]:
        if eqn.primitive.name in jaxprs.CALLS:
            return _depends(jaxprs.callee(eqn), marks)
        return [any(marks)] * len(eqn.outvars)

    return interpreter.interpret(jaxpr, sources, handle, lambda _: False)


def _analyse(eqn: core.JaxprEqn, live: list[int]) -> tuple[list[set[int]], int]:
    """Returns the live operands that each result's gradient reaches, and the residual bytes."""
    avals, cts = (
        [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in jaxprs.types(side)]
        for side in (eqn.invars, eqn.outvars)
    )

    def vjp(operands: list[Array], results: list[int]) -> PyTree:
        def apply(*xs: Array) -> list[Array]:
            out = jaxprs.bind(eqn, xs)
            return [out[j] for j in results]

        return jax.vjp(jaxprs.with_operands(apply, operands, live), *(operands[i] for i in live))[1]

    def reach(j: int) -> set[int]:
        jaxpr = jax.make_jaxpr(lambda operands, ct: vjp(operands, [j])([ct]))(avals, cts[j])
        return {
            i
            for i, flows in zip(live, _depends(jaxpr, [False] * len(avals) + [True]), strict=True)
            if flows
        }

    floats = [j for j, v in enumerate(eqn.outvars) if jaxprs.is_inexact(v.aval)]
    reaches = [reach(j) if j in floats else set() for j in range(len(eqn.outvars))]
    return reaches, jaxprs.result_bytes(
        jax.make_jaxpr(lambda operands: vjp(operands, floats))(avals)
    )


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        # The edges that carry the gradient of each result of each node.
        self.flows: dict[tuple[Node, int], list[Output]] = {}

    def run(self, jaxpr: Jaxpr, operands: Sequence[Output]) -> list[Output]:
        return interpreter.interpret(
            jaxpr, operands, self._handle, lambda c: _stopped("a constant", np.shape(c))
        )

    def _handle(self, eqn: core.JaxprEqn, edges: list[Output]) -> list[Output]:
        name, kind = eqn.primitive.name, "primitive"
        if name == "jit":
            if not eqn.params["name"].startswith(OP_PREFIX):
                return self.run(jaxprs.callee(eqn), edges)
            name, kind = eqn.params["name"].removeprefix(OP_PREFIX), "jaxseries"
        shapes = tuple(aval.shape for aval in jaxprs.types(eqn.outvars))
        live = [i for i, edge in enumerate(edges) if edge.grad_node]
        if not live:
            reasons = [edge.reason for edge in edges if edge.reason != "a constant"]
            return [_stopped(reasons[0] if reasons else "a constant", shape) for shape in shapes]
        try:
            reaches, residual = _analyse(eqn, live)
        except (NotImplementedError, ValueError) as error:
            return [
                _stopped(f"{name} has no reverse mode: {str(error).splitlines()[0]}", s)
                for s in shapes
            ]
        blocked = f"{name} passes no gradient"
        used = set().union(*reaches)
        edges = [
            e if i in used or i not in live else _stopped(blocked, e.shape)
            for i, e in enumerate(edges)
        ]
        node = Node(name, kind, tuple(edges), shapes, residual)
        self.nodes.append(node)
        results = []
        for j, (shape, reached) in enumerate(zip(shapes, reaches, strict=True)):
            self.flows[node, j] = [edges[i] for i in reached]
            slot, rank = (0, j) if name in _LIST_RESULTS else (j, 0)
            results.append(Output(node, slot, rank, shape) if reached else _stopped(blocked, shape))
        return results

    def reached(self, outputs: Sequence[Output]) -> set[Node]:
        seen: set[tuple[Node, int]] = set()
        pending = list(outputs)
        while pending:
            edge = pending.pop()
            if edge.grad_node and (key := (edge.grad_node, edge.slot + edge.rank)) not in seen:
                seen.add(key)
                pending += self.flows.get(key, [])
        return {node for node, _ in seen}


def graph(f: Callable[..., PyTree], *args: PyTree) -> Graph:
    """Returns the backward graph of `f(*args)`, without running it.

    If `args` hold Variables, the tracked ones are the inputs, as in `backward`. Otherwise every
    float leaf is. A `jax.ShapeDtypeStruct` can stand for an array.

    Examples:
      >>> g = autograd.graph(lambda x: (js.exp(x), jnp.floor(x)), jnp.ones(4))
      >>> g.outputs[0].grad_node.name, g.outputs[1].reason
      ('exp', 'floor passes no gradient')
    """
    entries = jax.tree_util.tree_leaves_with_path(args, is_leaf=is_variable)
    with_variables = holds_variables(args)
    _, arrays, rebuild = split(values(args), is_data)
    jaxpr = jax.make_jaxpr(lambda arrays: f(*rebuild(arrays)))(arrays)
    traced = [(p, x) for p, x in entries if is_variable(x) or is_data(x)]
    builder, inputs = _Builder(), []
    for (path, leaf), aval in zip(traced, jaxpr.in_avals, strict=True):
        name = f"args{jax.tree_util.keystr(path)}"
        if is_variable(leaf) and leaf.tracked if with_variables else jaxprs.is_inexact(aval):
            builder.nodes.append(Node(name, "input", (), (aval.shape,), 0))
            inputs.append(Output(builder.nodes[-1], 0, 0, aval.shape))
        else:
            inputs.append(_stopped(f"{name} is not tracked", aval.shape))
    outputs = builder.run(jaxpr, inputs)
    reached = builder.reached(outputs)
    # An op with several results keeps all its edges, even those that only an unused result feeds.
    shown = {output.grad_node for output in outputs}
    for node in reversed(builder.nodes):
        if node in shown:
            shown.update(edge.grad_node for edge in node.edges)
    nodes = tuple(node for node in builder.nodes if node in shown)
    unreached = tuple(n.name for n in builder.nodes if n.kind == "input" and n not in reached)
    return Graph(tuple(outputs), nodes, unreached)
