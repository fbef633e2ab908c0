"""Every model and operation with no settings, on ML-100K and ML-1M: seconds in Python and as a command."""

import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

import probrec as pr
from benchmarks.harness import distinct_pairs, in_new_process, installed, median_seconds, timed

SETS = ("ml-100k", "ml-1m")
NEWCOMERS = 500


def write_files(name, folder):
    data = distinct_pairs(name)
    pr.write(data.to_frame().rename(columns={"value": "rating"}), folder / "log.csv")
    genres = ["|".join(data.features.names[row > 0]) for row in data.label_rows("item").toarray()]
    pr.write(
        pd.DataFrame({"item": data.items.ids, "title": data.titles.array, "genres": genres}),
        folder / "items.csv",
    )


def in_python(model, folder):
    import probrec.inference.svi.networks  # imports are not timed
    import probrec.models.zoo  # noqa: F401

    data = pr.read(folder / "log.csv", items=folder / "items.csv", features="genres")
    seconds, fit = timed(pr.fit, pr.models.MODELS[model](), data, progress=False)
    newcomers = data.select(data.user_index < NEWCOMERS)
    operations = {
        "recommend": fit.recommend,
        "fold in": lambda: fit.recommend(history=newcomers),
        "save": lambda: fit.save(folder / "model"),
        "load": lambda: pr.load(folder / "model"),
        "ArviZ": fit.to_arviz,
    }
    row = {"fit": seconds}
    for name, operation in operations.items():
        with suppress(pr.InputError):  # the model has no such operation
            row[name] = timed(operation)[0]
    return row


def command(folder, *words):
    environment = os.environ | {"PROBREC_CACHE": str(folder / "cache")}
    run = [sys.executable, *words]
    return timed(subprocess.run, run, cwd=folder, env=environment, check=True, capture_output=True)[0]


def on_the_command_line(model, folder):
    table = ["--items", "items.csv", "--features", "genres"]
    return {
        "CLI fit": command(
            folder, "-m", "probrec", "fit", "log.csv", *table, "--model", model, "-o", "model"
        ),
        "CLI recommend": command(folder, "-m", "probrec", "recommend", "model", "-o", "lists.csv"),
    }


def beside_peers(folder):
    """Milliseconds, ours and then the peer's, with the same 64 factors of WMF."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    def with_pandas():
        frame = pd.read_csv(folder / "log.csv", engine="pyarrow")
        return pd.factorize(frame["user"]), pd.factorize(frame["item"])

    data = pr.read(folder / "log.csv").binary()
    fit, newcomers = pr.fit(pr.models.WMF(64), data), data.select(data.user_index < NEWCOMERS)
    newcomers = pr.read(newcomers.to_frame())
    with warnings.catch_warnings(action="ignore"):
        peer = AlternatingLeastSquares(64, regularization=30)
    peer.user_factors, peer.item_factors = (
        fit.vectors()[0].to_numpy().copy(),
        fit.vectors()[1].to_numpy().copy(),
    )
    users, seen = np.arange(data.n_users), sp.csr_matrix(data.matrix)

    def their_fold():
        with threadpool_limits(1, "blas"):  # as it advises
            peer.recommend(users[:NEWCOMERS], seen[:NEWCOMERS], recalculate_user=True)

    def their_save():
        """Its file alone cannot leave seen items out, or name any."""
        peer.save(folder / "peer.npz")
        sp.save_npz(folder / "seen.npz", seen, compressed=False)

    pairs = {
        "read": (lambda: pr.read(folder / "log.csv"), with_pandas),
        "recommend": (fit.recommend, lambda: peer.recommend(users, seen)),
        "fold in": (lambda: fit.recommend(history=newcomers), their_fold),
        "save": (lambda: fit.save(folder / "model"), their_save),
        "load": (
            lambda: pr.load(folder / "model"),
            lambda: (peer.load(folder / "peer.npz"), sp.load_npz(folder / "seen.npz")),
        ),
        "start-up": (
            lambda: command(folder, "-m", "probrec", "--help"),
            lambda: command(folder, "-c", "import pandas"),
        ),
    }
    with warnings.catch_warnings(action="ignore"):
        return {name: [1e3 * median_seconds(call, 5) for call in calls] for name, calls in pairs.items()}


def main():
    models = os.environ.get("MODELS", " ".join(name for name in pr.models.MODELS if name != "auto")).split()
    for name in SETS:
        with tempfile.TemporaryDirectory() as path:
            in_new_process(write_files, name, folder := Path(path))
            rows = {m: in_new_process(in_python, m, folder) | on_the_command_line(m, folder) for m in models}
            print(name, pd.DataFrame(rows).T.round(2).to_string(na_rep=""), sep="\n", flush=True)
            for operation, (ours, theirs) in (
                in_new_process(beside_peers, folder).items() if installed("implicit") else ()
            ):
                print(
                    f"{operation:10}{ours:8.1f} ms, the peer {theirs:8.1f} ms ({theirs / ours:.1f}×)",
                    flush=True,
                )
