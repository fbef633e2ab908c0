"""Fits on several devices, in several processes, streamed from the host, and lowered for accelerators."""

import os
import socket
import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import on_devices
import pytest

import probrec as pr
from probrec.models import HPF
from probrec.serving import device_ranking
from probrec.sparse import tiles


@pytest.fixture
def start():
    """A function that starts Python with some arguments. The processes end with the test."""
    started = []

    def start(*arguments, devices=1):
        environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            # Joined processes have no cache of compilations, and such small fits do not repay optimising.
            "XLA_FLAGS": "--xla_backend_optimization_level=0",
        }
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_succeeds(process):
    _, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors


def assert_like_one_device(names, outputs):
    for name in names:
        expected = on_devices.summary(on_devices.fit(name))
        for output in outputs:
            np.testing.assert_allclose(np.load(output)[name], expected, rtol=2e-3, atol=2e-4, err_msg=name)


@pytest.mark.slow
def test_several_devices_agree_with_one(start, tmp_path):
    """Seven devices do not divide the users evenly."""
    names = ["hpf", "streamed"]
    output = tmp_path / "summaries.npz"
    assert_succeeds(start(on_devices.__file__, output, *names, devices=7))
    assert_like_one_device(names, [output])


@pytest.mark.slow
def test_two_processes_agree_with_one(start, tmp_path):
    names = ["pfep", "ctmp", "lda", "wmf", "variant"]
    address = free_address()
    outputs = [tmp_path / "0.npz", tmp_path / "1.npz"]
    processes = [
        start(on_devices.__file__, output, *names, "--coordinator", address, "--process-id", process_id)
        for process_id, output in enumerate(outputs)
    ]
    for process in processes:
        assert_succeeds(process)
    assert_like_one_device(names, outputs)


@pytest.mark.slow
def test_when_a_process_dies_the_other_stops_and_the_fit_resumes(start, tmp_path):
    log = tmp_path / "log.csv"
    model = tmp_path / "model"
    steps = 400
    pr.write(on_devices.training_data().to_frame(), log)

    def launch():
        command = ["-m", "probrec", "fit", log, "-o", model, "--checkpoint", tmp_path]
        command += ["--set", "factors=6", "--chains", 1, "--steps", steps]
        command += ["--coordinator", free_address(), "--processes", 2]
        return [start(*command, "--process-id", process_id) for process_id in range(2)]

    def checkpoints():
        return list(tmp_path.glob("*.checkpoint"))

    survivor, victim = launch()
    while not checkpoints() and survivor.poll() is None:
        time.sleep(0.005)
    victim.kill()
    _, errors = survivor.communicate(timeout=120)
    assert survivor.returncode == 1, errors
    assert "lost touch" in errors
    assert not model.exists()

    for process in launch():
        assert_succeeds(process)
    alone = pr.fit(HPF(6), pr.read(log), chains=1, steps=steps)
    np.testing.assert_allclose(pr.load(model).elbo[0], alone.elbo[0], rtol=1e-4)
    assert len(checkpoints()) == 1


def test_streaming_changes_nothing(monkeypatch):
    monkeypatch.setattr(tiles, "_TILES_PER_CPU_BLOCK", 64)
    monkeypatch.setattr(tiles, "_TILES_PER_ACCELERATOR_BLOCK", 64)
    streamed = on_devices.summary(on_devices.fit("wmf", stream=True))
    resident = on_devices.summary(on_devices.fit("wmf", stream=False))
    np.testing.assert_allclose(streamed, resident, rtol=1e-3, atol=1e-5)


def test_a_model_without_tiles_refuses_to_stream():
    with pytest.raises(pr.InputError, match="Several devices and streaming are for"):
        pr.fit(pr.models.EASE(), on_devices.training_data(), stream=True)


class Exporter:
    """It stands in for compiled functions. A call is lowered for GPUs and TPUs, and answered with zeros."""

    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.modules = []
        self.is_tracing = False

    def replace_in(self, owner):
        """Stand in for every compiled function of an object or a module."""
        for name, value in list(vars(owner).items()):
            if isinstance(value, jax.stages.Wrapped):
                self.monkeypatch.setattr(owner, name, partial(self.call, value))

    def call(self, function, *args, **kwargs):
        if self.is_tracing:
            return function(*args, **kwargs)
        self.is_tracing = True
        exported = jax.export.export(function, platforms=["cuda", "tpu"])(*args, **kwargs)
        self.is_tracing = False
        self.modules.append(exported.mlir_module())
        zeros = [jnp.zeros(result.shape, result.dtype) for result in exported.out_avals]
        return jax.tree.unflatten(exported.out_tree, zeros)


def assert_suits_accelerators(text):
    """The code makes no trip to the host, and has no product at their lower default precision."""
    assert "callback" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general " in line)


def engine_of(name, monkeypatch):
    """The engine that a fit would run."""

    class Caught(Exception):
        pass

    def catch(engine, *_):
        raise Caught(engine)

    monkeypatch.setattr("probrec.models.engines.run_chains", catch)
    with pytest.raises(Caught) as caught:
        on_devices.fit(name)
    return caught.value.args[0]


@pytest.mark.parametrize("name", ["hpf", "lda", "ctmp", "wmf", "pfep", "variant"])
def test_the_main_steps_lower_for_gpus_and_tpus(name, monkeypatch):
    engine = engine_of(name, monkeypatch)
    state = engine.init(np.random.default_rng(0))
    exporter = Exporter(monkeypatch)
    exporter.replace_in(getattr(engine, "steps", engine))
    for module_name, module in sys.modules.items():
        if module_name.startswith(("probrec.models.", "probrec.inference.")):
            exporter.replace_in(module)
    engine.advance(state, 1)
    text = "\n".join(exporter.modules)
    assert "stablehlo.scatter" in text, "the pass over the non-zeros was not caught"
    assert_suits_accelerators(text)


def test_ranking_lowers_for_gpus_and_tpus(shop_fit, monkeypatch):
    exporter = Exporter(monkeypatch)
    exporter.replace_in(device_ranking)
    lists = device_ranking.lists_on_device(
        shop_fit.scorer,
        np.arange(16),
        n=3,
        hidden=shop_fit.observed,
        allowed=None,
        chunk_size=None,
        mesh=None,
    )
    next(lists)
    (text,) = exporter.modules
    assert_suits_accelerators(text)
