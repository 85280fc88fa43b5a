"""Draws the text of a program in the variables x and t."""

# In a form, each u, v and w is a new expression, and U is the same one throughout. A 0 after the
# letter makes it vanish at the point, so that kinks and quotients are exactly at their zeros.
SMOOTH = """
    {u} + {v}; {u} - {v}; {u} * {v}; {u} / (2 + {v}**2); {u}**2; {u}**3; -{u}; 0.5 * {u}; {u} + 0.25
    exp(tanh({u})); expm1({u} / 4); sin({u}); cos({u}); tanh({u}); arctan({u}); cosh(sin({u}))
    log(1 + {u}**2); sqrt(2 + sin({u})); log1p({u}**2); (1 + {u}**2)**-1.5
"""
SPECIAL = """
    erf({u}); gammaln(3 + sin({u})); i0(tanh({u})); sinc({u0}); sigmoid({u}); softplus({u0})
"""
KINKS = """
    abs({u0}); abs({u}); sign({u0}); relu({u0}); clip({u0}); clip(1 + {u0}); maximum({u0}, {v0})
    minimum({u0}, 0); floor({u0}); ceil(1 + {u0}); round(0.5 + {u0}); truncated(1 + {u0})
    fmod(1 + {u0}, 0.5); if_less({u0}, {v0}, {w}, {u}); if_not_less({u0}, 0, {v}, {w})
    median({u0}, {v0}, {w0}); second({u0}, {v0}, {w0}); greatest({u0}, {v0}, {w0})
    place_of_least({u0}, {v0}, {w0}); running({u0}, {v0}, {w0}); pooled({u0}, {v0}, {w0})
    scattered({u0}, {v0}, {w0}); abs(cos({u0}) - 1); sign({U0} - sin({U0})); floor(cos({u0}))
"""
# Their sides are equal but for rounding.
TIES = """
    sign(sin({U})**2 + cos({U})**2 - 1); ceil(exp(tanh({U})) * exp(-tanh({U})))
    if_equal(log(exp(sin({U}))), sin({U}), {v}, {w}); maximum({U} / 3 * 3 - {U} - {v0}**3, 0)
"""
SINGULAR = """
    sin({U0}) / {U0}; guarded(expm1({U0}), {U0}); guarded({U0}, tanh({U0})); {u0} / {v0}
    (1 - cos({U0})) / {U0}**2; sqrt({u0}**2); hypot({u0}, {v0}); cbrt({u0}**3); cos(sqrt(abs({u0})))
    abs({u0})**1.5; sin({U0} + 0.001) / ({U0} + 0.001); exp(2 * log({U0}**2 + 0.001))
    1 / ({U0} + 0.01) - 1 / sin({U0} + 0.01); {U0} * log(abs({U0})); minimum(1 / {u0}, 2)
"""
LOOPS = "iterated({u0}); counted_down({u0}); counted_down({u}); newton_root({u})"
RULES = "tabled_exp(tanh({u})); ruled_sin({u}); clip_gradient({u})"

_FAMILIES = {SMOOTH: 8, SPECIAL: 1.5, KINKS: 5, TIES: 0.7, SINGULAR: 2, LOOPS: 0.7, RULES: 0.7}


def _forms(family):
    return [form.strip() for form in family.replace("\n", ";").split(";") if form.strip()]


def expression(rng, depth, variables=("x",)):
    """Returns an expression. In it, x0 and t0 are the values of x and t at the point."""
    if depth == 0:
        name = rng.choice(variables)
        return rng.choice([name, name, f"(0.75 * {name} - 0.5)", f"(1 - {name})"])
    weights = list(_FAMILIES.values())
    family = list(_FAMILIES)[rng.choice(len(weights), p=[w / sum(weights) for w in weights])]
    form = rng.choice(_forms(family))
    parts = {}
    for letter in "uvwU":
        parts[letter] = expression(rng, rng.integers(depth), variables)
        parts[letter + "0"] = _vanishing(rng, depth, variables)
    return f"({form.format(**parts)})"


def _vanishing(rng, depth, variables):
    """Returns an expression that is exactly zero at the point."""
    name = rng.choice(variables)
    zero = rng.choice([f"({name} - {name}0)", f"({name}0 - {name})"])
    for _ in range(rng.integers(depth + 1)):
        forms = "sin({})", "expm1({})", "({}**2)", "(cos({}) - 1)", "tanh({})", "abs({})"
        other = expression(rng, 0, variables)
        zero = rng.choice([*forms, "(0.5 * {})", f"({{}} * {other})"]).format(zero)
    return zero
