import subprocess
import sys

from support import FORMATS

import probrec as pr

SERVE = """
import sys
import probrec as pr

for path in sys.argv[1:]:
    fit = pr.load(path)
    assert len(fit.recommend(fit.users.ids[0], n=1)) == 1
    assert len(fit.recommend(history={fit.items.ids[0]: 4}, n=1)) == 1
print(*sorted({"jax", "numpyro", "flax", "optax"} & set(sys.modules)))
"""


def test_known_and_new_users_are_served_by_numpy_alone(tmp_path):
    paths = []
    for name in ("text-autoencoder", "profile-dnn", "convmf"):
        paths += [FORMATS / f"v1-{name}.model", tmp_path / name]
        pr.load(paths[-2]).save(paths[-1])
    served = subprocess.run(
        [sys.executable, "-c", SERVE, *paths], capture_output=True, text=True, check=False
    )
    assert (served.returncode, served.stdout.strip()) == (0, ""), served.stderr
