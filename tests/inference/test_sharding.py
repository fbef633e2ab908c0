import os
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import on_devices
import pytest
from probrec.inference.engines import choose_engine, gaussian_engine

import probrec as pr
from probrec.models import HPF
from probrec.serving import ranking
from probrec.sparse import tiles
from probrec.testing import planted


@pytest.fixture
def start():
    started = []

    def start(*arguments, devices=1):
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, text=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_like_one_device(process):
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors
    for name, found in np.load(process.args[2]).items():
        np.testing.assert_allclose(found, on_devices.summary(on_devices.fit(name)), 2e-3, 2e-4, err_msg=name)


def test_several_devices_agree_with_one(start, tmp_path):
    """Seven do not divide the users evenly."""
    assert_like_one_device(
        start(on_devices.__file__, tmp_path / "0.npz", "", 0, "hpf", "streamed", devices=7)
    )


def test_two_processes_agree_with_one(start, tmp_path):
    address = free_address()
    names = [name for name in on_devices.CASES if name not in ("hpf", "streamed")]
    for process in [
        start(on_devices.__file__, tmp_path / f"{number}.npz", address, number, *names) for number in range(2)
    ]:
        assert_like_one_device(process)


def test_when_a_process_dies_the_other_stops_and_the_fit_resumes(start, tmp_path):
    pr.write(planted()[0].to_frame(), tmp_path / "log.csv")
    options = [
        "--set",
        "factors=6",
        "--chains",
        1,
        "--steps",
        400,
        "--checkpoint",
        tmp_path,
        "-o",
        tmp_path / "model",
    ]

    def launch():
        joining = ["--coordinator", free_address(), "--processes", 2, "--process-id"]
        return [
            start("-m", "probrec", "fit", tmp_path / "log.csv", *options, *joining, number)
            for number in range(2)
        ]

    first, second = launch()
    while not list(tmp_path.glob("*.checkpoint")) and first.poll() is None:
        time.sleep(0.005)
    second.kill()
    errors = first.communicate(timeout=120)[1]
    assert (first.returncode, (tmp_path / "model").exists()) == (1, False), errors
    assert "lost touch" in errors
    assert [process.wait(120) for process in launch()] == [0, 0]
    resumed, alone = (
        pr.load(tmp_path / "model"),
        pr.fit(HPF(6), pr.read(tmp_path / "log.csv"), chains=1, steps=400),
    )
    np.testing.assert_allclose(resumed.elbo[0], alone.elbo[0], rtol=1e-4)
    assert len(list(tmp_path.glob("*.checkpoint"))) == 1


def test_streaming_changes_nothing(monkeypatch):
    monkeypatch.setattr(tiles, "_TILES_PER_CPU_BLOCK", 64)
    monkeypatch.setattr(tiles, "_TILES_PER_ACCELERATOR_BLOCK", 64)
    np.testing.assert_allclose(
        *(on_devices.summary(on_devices.fit("wmf", stream=x)) for x in (True, False)), 1e-3, 1e-5
    )
    with pytest.raises(pr.InputError, match="Several devices and streaming are for"):
        pr.fit(pr.models.EASE(), planted()[0], stream=True)


def lowered(function, *arguments, **named):
    return jax.export.export(function, platforms=["cuda", "tpu"])(*arguments, **named).mlir_module()


def assert_fit_for_accelerators(text):
    """No trip to the host, and no product at their lower default precision."""
    assert "callback" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general " in line)


@pytest.mark.parametrize(
    ("name", "home"),
    [
        ("hpf", "hpf._advance"),
        ("lda", "lda._advance"),
        ("ctmp", "ctmp._advance"),
        ("wmf", "als.improve"),
        ("pfep", "_update"),
        ("variant", "_advance"),
    ],
)
def test_the_main_steps_lower_for_gpus_and_tpus(name, home, monkeypatch):
    model, data, texts = on_devices.CASES[name][0], planted()[0], []
    data = model.prepare(data) if hasattr(model, "prepare") else data
    method = "svi" if name == "variant" else "cavi"
    engine = (
        gaussian_engine(model, data)
        if name == "wmf"
        else choose_engine(model.resolve(data), data, method, 0.3)
    )
    module, _, attribute = home.rpartition(".")
    owner = sys.modules[f"probrec.inference.{module}"] if module else engine
    step = getattr(owner, attribute)

    def lower(*arguments, **named):
        texts.append(lowered(step, *arguments, **named))
        raise StopIteration

    monkeypatch.setattr(owner, attribute, lower)
    with pytest.raises((StopIteration, RuntimeError)):
        engine.advance(engine.init(np.random.default_rng(0)), 1)
    assert_fit_for_accelerators(texts[0])


def test_ranking_lowers_for_gpus_and_tpus(shop_fit):
    users, hidden = np.zeros((2, 8), np.int32), np.zeros((2, 2, 16), np.int32)
    assert_fit_for_accelerators(lowered(ranking._rank_blocks, shop_fit.scorer, users, hidden, None, 3, None))
