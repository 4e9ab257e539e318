"""What a GPU needs, as far as a CPU can tell."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import tensorflow as tf

import clickforest
from clickforest.models.training import cuda, devices, trainer
from clickforest.models.training.trainer import Trainer
from clickforest.models.training.validation import Trial
from clickforest.runtime.errors import UserError
from tests.models import graphs, logs
from tests.test_stored import STORED

CPU = tf.distribute.OneDeviceStrategy("CPU:0")


@pytest.mark.parametrize("bmuf", [None, {"block": 2}])
def test_whole_tables_are_indexed_with_int64(bmuf, records, monkeypatch):
    scatter, scattered = tf.raw_ops.ResourceScatterUpdate, set()

    def watched(**given):
        scattered.add(given["indices"].dtype)
        return scatter(**given)

    monkeypatch.setattr(tf.raw_ops, "ResourceScatterUpdate", watched)
    given = logs.options(epochs=0.03, bmuf=bmuf, embeddings={"l2": 1, "l2_by_count": True})
    loop = logs.loop(records, logs.model("fm"), given)
    loop.run(Trial(), "", lambda _: None)
    traced = [loop.stepper.traced, loop.predict._forward.get_concrete_function()]
    traced += [loop.blocks.merge.get_concrete_function()] if bmuf else []
    for function in traced:
        gathers = [node for node in graphs.nodes(function) if node.op == "ResourceGather"]
        assert {node.attr["Tindices"].type for node in gathers} == {tf.int64.as_datatype_enum}
    assert scattered == {tf.int64}


def test_losses_are_read_together_and_the_first_bad_one_is_named(pair_records, monkeypatch):
    monkeypatch.setattr("clickforest.models.training.loop._UNREAD_LOSSES", 10)
    loop, taken, read_after = logs.loop(pair_records, logs.model("mf"), logs.options()), [], set()

    class Loss:
        def __init__(self, _):
            taken.append(self)

        def __float__(self):
            read_after.add(len(taken))
            return float("nan") if taken.index(self) + 1 >= 23 else 0.5

    loop.stepper.traced = Loss
    with pytest.raises(UserError, match="at step 23,"):
        loop.run(Trial(), "", lambda _: None)
    assert read_after == {10, 20, 30}


def test_a_large_table_is_freed_when_its_network_is_trained(pair_records, monkeypatch):
    monkeypatch.setattr(trainer, "_LARGE_TABLE", 0)
    state_of, tables = trainer.state_of, []

    def watched(loop):
        tables.append(weakref.ref(loop.table.state.handle))
        return state_of(loop)

    monkeypatch.setattr(trainer, "state_of", watched)
    gc.disable()
    try:
        Trainer(pair_records).train(logs.model("mf"), logs.options(epochs=0.02))
        assert [table() for table in tables] == [None]
    finally:
        gc.enable()


@pytest.mark.parametrize(("before", "after"), [(None, True), (False, False)])
def test_the_scorer_loads_without_tf32_and_with_memory_growth(before, after, monkeypatch):
    config, growth, seen = tf.config.experimental, {"first": before, "second": before}, []
    load = tf.saved_model.load

    def watched(folder):
        seen.append((config.tensor_float_32_execution_enabled(), *growth.values()))
        return load(folder)

    config.enable_tensor_float_32_execution(True)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: list(growth))
    monkeypatch.setattr(config, "get_memory_growth", growth.get)
    monkeypatch.setattr(config, "set_memory_growth", growth.__setitem__)
    monkeypatch.setattr(tf.saved_model, "load", watched)
    clickforest.load(STORED / "format-2", "savedmodel")
    assert seen == [(False, after, after)]


def add_card(root, vendor, kind):
    device = root / "sys/bus/pci/devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{kind}\n")


def driver(status):
    def name_of(_, reference):
        reference._obj.value = b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"

    return SimpleNamespace(cuInit=lambda _: status, cuGetErrorName=name_of)


@pytest.mark.parametrize(
    ("visible", "missing", "status", "reason"),
    [
        ("", "", 0, "CUDA_VISIBLE_DEVICES='' hides it"),
        ("0", "libcuda.so.1", 0, "driver (libcuda.so.1) cannot be loaded"),
        ("0", "", 803, "CUDA_VISIBLE_DEVICES='0' (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
        ("0", "libcudnn.so.9", 0, "used: libcudnn.so.9 cannot be loaded; install the `gpu` extra"),
        ("0", "", 0, "TF_CPP_MIN_LOG_LEVEL=0"),
    ],
)
def test_an_unused_gpu_is_explained(visible, missing, status, reason, tmp_path, monkeypatch, capfd):
    add_card(tmp_path, "0x10de", "0x030200")
    monkeypatch.setattr(cuda, "_ROOT", tmp_path)
    monkeypatch.setattr(cuda, "_load", lambda name: None if name == missing else driver(status))
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    devices.announce(CPU)
    first, second = capfd.readouterr().err.splitlines()
    assert first == "Training on CPU:0"
    assert reason in second


@pytest.mark.parametrize("card", [("0x8086", "0x030000"), ("0x10de", "0x040300")])
def test_other_cards_are_not_taken_for_a_gpu(card, tmp_path, monkeypatch):
    add_card(tmp_path, *card)
    monkeypatch.setattr(cuda, "_ROOT", tmp_path)
    assert not cuda.has_gpu()


def test_a_trainer_names_its_devices_once(pair_records, capfd):
    made = Trainer(pair_records, strategy=CPU)
    for _ in range(2):
        made.train(logs.model("mf"), logs.options(epochs=0.02))
    assert capfd.readouterr().err.count("Training on CPU:0\n") == 1


def test_gpus_are_named_with_their_model(monkeypatch, capfd):
    names = [f"/job:localhost/replica:0/task:0/device:GPU:{n}" for n in range(2)]
    two = SimpleNamespace(extended=SimpleNamespace(worker_devices=names), cluster_resolver=None)
    monkeypatch.setattr(devices, "_gpu_details", lambda: [{"device_name": "NVIDIA L4"}] * 2)
    devices.announce(two)
    assert capfd.readouterr().err == "Training on GPU:0, GPU:1 (NVIDIA L4)\n"


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("Failed copying input tensor: Dst tensor is not initialized.", "out of memory; lower"),
        ("Graph execution error:\nlibdevice not found at ./x.bc", "CUDA failed: libdevice not"),
    ],
)
def test_a_gpus_failures_become_advice(message, advice):
    with pytest.raises(UserError, match=advice), devices.failures():
        raise tf.errors.InternalError(None, None, message)
    with pytest.raises(tf.errors.InternalError), devices.failures():
        raise tf.errors.InternalError(None, None, "something else")
