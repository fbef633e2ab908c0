"""The process around a fit: 64-bit JAX, signals, the cache of compilations, memory and launchers."""

import os
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import psutil
import pytest
import scipy.stats
from numpyro.infer import SVI

import probrec as pr
from probrec import memory
from probrec.cli import commands, compilation_cache
from probrec.cli.main import main
from probrec.models.gaussian.wmf_engine import WMFAscent
from probrec.testing import planted

GB = 10**9
# Runs the command `probrec demo`, with this body in place of the demo's.
COMMAND = """
import gc, signal, sys, time, types, probrec.cli
from probrec.cli.main import main
def demo(arguments):
{body}
probrec.cli.commands = types.SimpleNamespace(run=demo)
sys.argv = ["probrec", "demo"]
sys.exit(main())
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*lines, **variables):
        script = COMMAND.format(body="\n".join(f"    {line}" for line in lines))
        environment = os.environ | {"PROBREC_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"} | variables
        del environment["JAX_COMPILATION_CACHE_DIR"]
        # Where the tests run in the background, their children would inherit a Ctrl-C that is ignored.
        script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + script
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ending(process):
    output, errors = process.communicate(timeout=100)
    return process.returncode, output, errors


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(
    "model",
    [
        pr.models.HPF(6),
        pr.models.CTMP(6),
        pr.models.PFEP(6, encoder=np.eye(4)[np.arange(60) % 4]),
        pr.models.WMF(6),
        pr.models.MF(4),
        pr.models.TextAutoencoder(width=8),
    ],
    ids=lambda model: model.name,
)
@pytest.mark.usefixtures("x64")
def test_64_bit_jax_fits_a_model_of_32_bits(model):
    train, test = planted(model.predicts_ratings)
    fit = pr.fit(model, train, chains=1, steps=40)
    assert {array.dtype.name for q in fit.posterior.values() for array in vars(q).values()} == {"float32"}
    if model.predicts_ratings:
        assert pr.evaluate(fit, test, metrics="rmse")["rmse"] < 0.7 * test.values.std()
    else:
        popular = pr.fit(pr.models.Popular(), train)
        assert pr.evaluate(fit, test)["ndcg@10"] > 2 * pr.evaluate(popular, test)["ndcg@10"]


@pytest.mark.parametrize("user_dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("x64")
def test_the_likelihood_has_64_bit_gradients(small, user_dtype):
    rng = np.random.default_rng(0)
    theta, beta = rng.gamma(1, size=(30, 3)).astype(user_dtype), rng.gamma(1, size=(40, 3))
    counts, rates = small.matrix.toarray(), theta @ beta.T

    def log_likelihood(theta, beta):
        return pr.PoissonFactorization(theta, beta).log_prob(small.counts).sum()

    value, slopes = pr.jit(jax.value_and_grad(log_likelihood, 1))(theta, beta)
    np.testing.assert_allclose(value, scipy.stats.poisson.logpmf(counts, rates).sum(), rtol=1e-6)
    np.testing.assert_allclose(slopes, (counts / rates - 1).T @ theta, rtol=1e-11)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_your_own_svi_runs_in_64_bits(small):
    def model(data):
        prior = dist.Gamma(jnp.full(3, 0.3), 1.0).to_event(1)
        with numpyro.plate("item", data.n_items):
            beta = numpyro.sample("beta", prior)
        with numpyro.plate("user", data.n_users):
            theta = numpyro.sample("theta", prior)
            numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)

    start = pr.start_params(model, small)
    assert {x.dtype.name for x in start.values()} == {"float64"}
    svi = SVI(model, pr.AutoConjugate(model), numpyro.optim.Adam(0.02), pr.ClosedFormELBO())
    losses = svi.run(jax.random.key(0), 30, small, init_params=start, progress_bar=False).losses
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_unwinds_the_command_and_skips_the_shutdown(start, number):
    process = start(
        "import atexit; atexit.register(print, 'shutdown')",
        "try: print('ready', flush=True); time.sleep(100)",
        "finally: time.sleep(0.2); print('cleaned up')",
    )
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    assert ending(process) == (128 + number, "cleaned up\n", "")


def test_a_signal_inside_the_garbage_collector_is_not_lost(start):
    process = start(
        "gc.callbacks.append(lambda *_: (gc.callbacks.clear(), signal.raise_signal(signal.SIGINT)))",
        "try: gc.collect(); [time.sleep(0.01) for _ in range(9000)]",
        "finally: print('cleaned up')",
    )
    assert ending(process) == (130, "cleaned up\n", "")


def test_a_signal_lets_an_import_finish(start, tmp_path):
    (tmp_path / "slow.py").write_text("import signal; signal.raise_signal(signal.SIGINT); print('imported')")
    process = start(f"sys.path.append({str(tmp_path)!r}); import slow", "while True: time.sleep(0.01)")
    assert ending(process) == (130, "imported\n", "")


def test_sigterm_stops_a_joined_process_which_sees_all_its_gpus(start):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    slurm = {"JOB_ID": "1", "STEP_NODELIST": "localhost", "NTASKS": "1", "PROCID": "0", "LOCALID": "0"}
    process = start(
        f"import jax, probrec; probrec.distributed.join({address!r}, 1, 0)",
        "try: print(jax.config.values['jax_cuda_visible_devices'], flush=True); time.sleep(200)",
        "finally: print('cleaned up')",
        **{f"SLURM_{name}": value for name, value in slurm.items()},
    )
    assert process.stdout.readline() == "all\n"
    process.terminate()
    assert ending(process)[:2] == (143, "cleaned up\n")


@pytest.mark.parametrize(
    ("variables", "detection"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_NODES": "4"}, "deactivate"),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_NUM_NODES": "2"}, None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, "deactivate"),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, None),
    ],
)
def test_only_processes_that_share_a_machine_get_a_gpu_each(monkeypatch, variables, detection):
    asked = {}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: asked.update(options))
    pr.distributed.join("127.0.0.1:1", 4, 0)
    assert asked["cluster_detection_method"] == detection


@pytest.mark.slow
def test_the_cache_of_compilations_heals_and_is_quiet(start, tmp_path):
    compiling = "import jax; print(jax.jit(lambda x: x + 1)(1))"
    (tmp_path / "file").touch()
    homeless = start(compiling, PROBREC_CACHE=str(tmp_path / "file" / "cache"))  # not even root can make it
    assert ending(start(compiling)) == ending(homeless) == (0, "2\n", "")

    (entry,) = (tmp_path / "compiled").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    with (tmp_path / "compiled" / "huge-cache").open("wb") as stream:
        stream.truncate(compilation_cache.MAX_BYTES + 1)
    assert ending(start(compiling)) == (0, "2\n", "")
    assert list((tmp_path / "compiled").iterdir()) == [entry]
    assert entry.stat().st_size > 100


def test_the_compilations_used_last_are_kept(tmp_path):
    for name, used, written in (("a", 9, 1), ("b", 2, 2), ("c", 3, 3)):
        (tmp_path / f"{name}-cache").write_bytes(bytes(10))
        os.utime(tmp_path / f"{name}-cache", (used, written))
    compilation_cache.trim(tmp_path, 25)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a-cache", "c-cache"]


V2 = {"memory.max": 4 * GB, "memory.current": 3 * GB, "memory.stat": f"anon 5\ninactive_file {GB}"}
V1 = {
    "memory.limit_in_bytes": 4 * GB,
    "memory.usage_in_bytes": 3 * GB,
    "memory.stat": f"inactive_file 5\ntotal_inactive_file {GB}",
}


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {".": V2}),
        ("0::/job/step", {"job": V2, "job/step": {"memory.max": "max"}}),
        ("5:cpu:/\n4:memory:/docker/abc\n0::/", {"memory": V1}),
        ("4:memory:/job", {"memory": {"memory.limit_in_bytes": 2**63 - 4096}, "memory/job": V1}),
    ],
)
def test_a_containers_limit_is_seen(tmp_path, monkeypatch, membership, groups):
    (tmp_path / "membership").write_text(membership)
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    memory.check_memory(1.9 * GB, "It", "")
    with pytest.raises(pr.InputError, match=r"2\.1 GB, and 2\.0 GB are free under this container's"):
        memory.check_memory(2.1 * GB, "It", "")


def allocate_too_much(*_):
    return jnp.zeros(10**15, jnp.uint8).block_until_ready()


def test_a_failed_allocation_is_refused_with_its_size():
    with pytest.raises(pr.InputError, match=r"It ran out of memory \(.*PiB.*\)\. Use less\."):
        memory.refusing_out_of_memory("It", "Use less.")(np.zeros)(10**15)
    with pytest.raises(RuntimeError, match="another fault"), memory.refusing_out_of_memory("It"):
        raise RuntimeError("another fault")


def test_auto_goes_on_when_a_device_is_out_of_memory(monkeypatch):
    monkeypatch.setattr(WMFAscent, "advance", allocate_too_much)
    fit = pr.fit(pr.models.Auto(members="wmf,item-knn"), planted()[0])
    assert "wmf left out: The fit ran out of memory" in " ".join(fit.training.notes)


def test_a_command_names_the_memory_and_not_the_other_processes(monkeypatch, capsys):
    statuses = []
    monkeypatch.setattr(commands, "run", allocate_too_much)
    monkeypatch.setattr(os, "_exit", statuses.append)
    main(["fit", "log.csv", "-o", "model", "--coordinator", "127.0.0.1:1"])
    message = capsys.readouterr().err
    assert statuses == [1]
    assert "ran out of memory" in message
    assert str(10**15) in message
