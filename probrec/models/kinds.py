"""The families' own results and scorers. Importing them lets a file name them, and loads no JAX."""

import probrec.models.declared.results
import probrec.models.ensembles.scorers
import probrec.models.gaussian.bpr_results
import probrec.models.gaussian.results
import probrec.models.neighbours.results
import probrec.models.neighbours.user_results
import probrec.models.neural.results
import probrec.models.poisson.results
import probrec.models.topics.neglda_results
import probrec.models.topics.results  # noqa: F401
