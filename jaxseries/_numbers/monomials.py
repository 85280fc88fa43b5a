"""The monomials of a series in several variables, and the tables that say how they multiply.

They are numbered by rising total degree, and in descending lexicographic order within one degree:
1, x, y, x^2, x y, y^2. So a series of a lower order is a prefix of one of a higher order.

They also form a tree. The *parent* of a monomial is what is left when its last variable is divided
out once, and all tables are built along that tree. They are NumPy arrays, made on first use.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

# A product has one term for each pair of monomials whose degrees add up to at most the order.
MAX_TERMS, MAX_PAIRS = 2**20, 2**25


class Tree(NamedTuple):
    """For each monomial, its parent and the variable between them. Both are 0 for the root, 1."""

    parent: np.ndarray
    variable: np.ndarray


class Pairs(NamedTuple):
    """The numbers of all monomials `left` and `right` whose `product` is within the order."""

    left: np.ndarray
    right: np.ndarray
    product: np.ndarray


@dataclasses.dataclass(frozen=True)
class Monomials:
    """All monomials in so many variables, up to a total degree, which is the order."""

    variables: int
    order: int

    def below(self, degree: int) -> int:
        """Returns how many monomials have a lower degree, which is the number of its first."""
        return math.comb(degree - 1 + self.variables, self.variables) if degree > 0 else 0

    @property
    def count(self) -> int:
        """How many there are."""
        return self.below(self.order + 1)

    @property
    def pair_count(self) -> int:
        """How many `pairs` there are."""
        return math.comb(self.order + 2 * self.variables, self.order)

    def of_degree(self, degree: int) -> slice:
        """Returns the numbers of the monomials of one degree."""
        return slice(self.below(degree), self.below(degree + 1))

    def up_to(self, order: int) -> "Monomials":
        """Returns the monomials in the same variables, up to another order."""
        return Monomials(self.variables, order)

    def degrees(self) -> np.ndarray:
        """Returns the total degree of each."""
        starts = [self.below(k) for k in range(self.order + 2)]
        return np.repeat(np.arange(self.order + 1, dtype=np.int32), np.diff(starts))

    @functools.lru_cache(maxsize=32)  # noqa: B019  (It keeps only two integers alive.)
    def tree(self) -> Tree:
        """The children of a monomial are its products with its last variable and the later ones."""
        parent, variable = np.zeros((2, self.count), np.int32)
        for degree in range(self.order):
            parents, children = self.of_degree(degree), self.of_degree(degree + 1)
            last = variable[parents]
            parent[children] = np.repeat(_numbers(parents), self.variables - last)
            variable[children] = np.repeat(last, self.variables - last)
            variable[children] += places_in_groups(self.variables - last)
        return Tree(parent, variable)

    def exponents(self) -> np.ndarray:
        """Returns the exponents of each, with the shape (count, variables)."""
        (parent, variable), exponents = self.tree(), np.zeros((self.count, self.variables), int)
        for degree in range(1, self.order + 1):
            own = self.of_degree(degree)
            exponents[own] = exponents[parent[own]]
            exponents[_numbers(own), variable[own]] += 1
        return exponents

    def exponents_of(self, wanted: int) -> np.ndarray:
        """Returns one column of the `exponents`."""
        (parent, variable), exponents = self.tree(), np.zeros(self.count, int)
        for degree in range(1, self.order + 1):
            own = self.of_degree(degree)
            exponents[own] = exponents[parent[own]] + (variable[own] == wanted)
        return exponents

    def pure_powers(self) -> np.ndarray:
        """Returns the number of z_i^k at [k - 1, i]."""
        ranking = self.ranking()[:, 1:]
        return np.cumsum(ranking, 0, np.int32).T

    def factorials(self) -> list[int]:
        """Returns the product of the factorials of each one's exponents, exactly."""
        parents, variables = (v.tolist() for v in self.tree())
        last_exponents, products = [0], [1]
        for parent, variable in zip(parents[1:], variables[1:], strict=True):
            last_exponents.append(1 + last_exponents[parent] * (variables[parent] == variable))
            products.append(products[parent] * last_exponents[-1])
        return products

    def ranking(self) -> np.ndarray:
        """Returns a table t that gives the number of a monomial from its exponents e.

        That number is the sum over the variables i of `t[i, e[i] + e[i + 1] + ...]`.
        """
        table = np.zeros((self.variables, self.order + 1), np.int32)
        row = np.arange(self.order + 1)  # How many monomials in the last variable are lower.
        for i in reversed(range(self.variables)):
            table[i], row = row, np.cumsum(row)
        return table

    def raised(self) -> np.ndarray:
        """Returns the number of each monomial below the order times each variable."""
        (parent, last), count = self.tree(), self.below(self.order)
        first_child = 1 + np.cumsum(self.variables - last[:count]) - (self.variables - last[:count])
        table, variable = np.zeros((count, self.variables), np.int32), np.arange(self.variables)
        for degree in range(self.order):
            own = self.of_degree(degree)
            # The product with an earlier variable is a child of the parent's product with that.
            is_earlier = variable < last[own, None]
            base = np.where(is_earlier, table[parent[own]], _numbers(own)[:, None])
            table[own] = first_child[base] + np.maximum(variable, last[own, None]) - last[base]
        return table

    def pairs(self) -> Pairs:
        """Returns the pairs, sorted by their left monomial, and then by their right one."""
        (parent, variable), raised = self.tree(), self.raised()
        # Each block has the products of the monomials of one degree with all that they can meet.
        blocks = [np.arange(self.count, dtype=np.int32)[None]]
        for degree in range(1, self.order + 1):
            own, partners = self.of_degree(degree), self.below(self.order - degree + 1)
            of_parents = blocks[-1][parent[own] - self.below(degree - 1), :partners]
            blocks.append(raised[of_parents, variable[own, None]])
        counts = np.concatenate([np.full(*block.shape) for block in blocks])
        left = np.repeat(np.arange(self.count, dtype=np.int32), counts)
        return Pairs(left, places_in_groups(counts), np.concatenate([b.ravel() for b in blocks]))

    def divisors(self) -> Pairs:
        """Returns the pairs whose left monomial is not 1, sorted by their product."""
        left, right, product = (v[self.count :] for v in self.pairs())
        order = np.argsort(product, kind="stable")
        return Pairs(left[order], right[order], product[order])


def _numbers(monomials: slice) -> np.ndarray:
    return np.arange(monomials.start, monomials.stop, dtype=np.int32)


def places_in_groups(sizes: np.ndarray) -> np.ndarray:
    """Counts 0, 1, ... within each of consecutive groups of these sizes."""
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    return np.arange(sizes.sum(), dtype=np.int32) - np.repeat(starts, sizes)
