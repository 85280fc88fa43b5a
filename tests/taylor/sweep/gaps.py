"""Each point of the sweep where a function has a finite value, but a coefficient is inf or NaN.

Anywhere else, the sweep accepts that only if the function's own value is inf or NaN: at a pole,
outside its domain, or past an overflow. A listed point that gives numbers fails the sweep too.

For a function of a matrix, a point is the size of the matrix at which a line starts.
"""


def _at(*points, cases):
    return dict.fromkeys(cases.split(), points)


# No power series exists, or no float holds it.
_LIMITS = {
    "A square root branches at the end of the domain.": {
        **_at(1, -1, cases="numpy.acos numpy.arccos numpy.asin numpy.arcsin"),
        **_at(1, cases="numpy.acosh numpy.arccosh"),
    },
    "The function goes as a fractional power of the distance to the point.": {
        **_at(0, 1, cases="scipy.special.betainc scipy.special.betaincinv"),
        **_at(1, cases="scipy.special.gammainccinv"),
        **_at(
            0,
            cases="""
            numpy.sqrt numpy.sqrt#2 numpy.cbrt numpy.pow numpy.pow#5 numpy.power numpy.power#5
            numpy.float_power numpy.float_power#5 scipy.special.boxcox scipy.special.gammainc
            scipy.special.gammainc#3 scipy.special.gammaincc scipy.special.gammaincinv
            scipy.stats.beta.cdf scipy.stats.beta.logsf scipy.stats.beta.pdf scipy.stats.beta.sf
            scipy.stats.chi2.cdf scipy.stats.chi2.logsf scipy.stats.chi2.pdf scipy.stats.chi2.sf
            scipy.stats.gamma.cdf scipy.stats.gamma.logsf scipy.stats.gamma.pdf scipy.stats.gamma.sf
            scipy.stats.gennorm.cdf scipy.stats.gennorm.logpdf scipy.stats.gennorm.pdf
            scipy.stats.nbinom.pmf
            """,
        ),
    },
    "The function has a term in x^k log(x).": _at(
        0,
        cases="""
        scipy.special.entr scipy.special.expn#2 scipy.special.kl_div scipy.special.rel_entr
        scipy.special.spence
        """,
    ),
    "The function jumps at the point.": _at(
        0, cases="numpy.angle numpy.sign numpy.linalg.lstsq numpy.linalg.pinv"
    ),
    "A later coefficient is beyond the largest float.": {
        **_at(171, cases="scipy.special.gamma"),
        **_at(1e-20, -1e-20, cases="scipy.special.polygamma#3"),
    },
}

# A series exists, at least for z > 0, and Taylor mode does not find it.
_FALSE_NANS = {
    "JAX computes a whole power as the exp of a log, which is infinite at the point.": _at(
        0,
        cases="""
        scipy.stats.bernoulli.pmf scipy.stats.binom.pmf#2 scipy.stats.geom.pmf
        scipy.stats.nbinom.pmf#2 scipy.stats.poisson.pmf#2
        """,
    ),
    "The zero matrix has repeated eigenvalues and singular values.": _at(
        0,
        cases="""
        numpy.linalg.eig numpy.linalg.eigh numpy.linalg.eigvals numpy.linalg.eigvalsh
        numpy.linalg.svd numpy.linalg.svd#2 numpy.linalg.svd#3 numpy.linalg.svdvals
        numpy.linalg.norm#3 scipy.linalg.eigh scipy.linalg.polar scipy.linalg.svd scipy.linalg.svd#2
        scipy.linalg.svd#3
        """,
    ),
    "The zero matrix has no pivot.": _at(
        0,
        cases="""
        numpy.linalg.qr numpy.linalg.qr#2 scipy.linalg.lu scipy.linalg.lu_factor scipy.linalg.qr
        """,
    ),
    "The rank of the zero matrix is short by more than 8.": _at(0, cases="numpy.linalg.det#5"),
}

GAPS = _LIMITS | _FALSE_NANS


def listed(case):
    """Returns the points that are listed for the case of this name."""
    return [point for cases in GAPS.values() for point in cases.get(case, ())]
