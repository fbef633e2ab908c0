import numpyro
import numpyro.distributions as dist
import pytest

import probrec as pr


def sites_of(model):
    guide = pr.AutoConjugate(model)
    guide.find_sites()
    return guide.sites


def test_fixed_bounds_get_a_transformed_normal():
    sites = sites_of(lambda: numpyro.sample("x", dist.Uniform(0.0, 2.0)))
    assert sites["x"].family == "transformed"


def test_a_bound_that_is_drawn_is_refused():
    def model():
        high = numpyro.sample("high", dist.Exponential(1.0))
        numpyro.sample("x", dist.Uniform(0.0, high))

    with pytest.raises(pr.InputError, match=r"'x' .* with fixed bounds"):
        sites_of(model)
