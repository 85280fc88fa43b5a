"""A plan is made of small records, whose docstrings explain every field."""

import dataclasses

from absl.testing import absltest

from jaxseries._kernels.plan.settings import Plan


class PlanTest(absltest.TestCase):
    def test_records_are_small_and_documented(self):
        plan = Plan()
        for record in (getattr(plan, field.name) for field in dataclasses.fields(plan)):
            names = [field.name for field in dataclasses.fields(record)]
            self.assertLessEqual(len(names), 16, record)
            for name in names:
                self.assertIn(f"  {name}: ", type(record).__doc__)

    def test_a_change_leaves_the_other_fields(self):
        changed = Plan().changed(sums={"tile": 7})
        self.assertEqual(changed.sums.tile, 7)
        self.assertEqual(changed.changed(sums={"tile": Plan().sums.tile}), Plan())


if __name__ == "__main__":
    absltest.main()
