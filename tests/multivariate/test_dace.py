"""The same programs give what DACE gives."""

import json

import jax
import numpy as np
from absl.testing import absltest

import jaxseries as js
from jaxseries import testing
from tests.multivariate import dace
from tests.sampling import slow


def apply(name, series):
    return getattr(js, "arc" + name[1:] if name.startswith("a") else name)(series)


@slow
class DaceTest(testing.TestCase):
    def test_its_values(self):
        def programs(at):
            found = dace.formulas(*js.variables(at, order=dace.ORDER), apply)
            inner = js.stack(dace.a_map(*js.variables(0 * at, order=dace.ORDER), apply))
            found |= {"composition": found["quotient"](inner), "inverse": js.revert(inner)[1]}
            return {name: s.coeffs for name, s in found.items()}

        expected = {name: np.array(v) for name, v in json.loads(dace.VALUES.read_text()).items()}
        self.assert_close(jax.jit(programs)(np.array(dace.AT)), expected, rtol=1e-12, atol=1e-14)


if __name__ == "__main__":
    absltest.main()
