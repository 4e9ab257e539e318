"""The other tree engines, each behind its cheapest call, and the clock that times all engines.

`benchmarks.trees` runs this module in the peers' environment, and sends it one request a line.
"""

import ctypes
import functools
import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

# Given batches of float32 rows: a function, its arguments for each call, and a reader of the
# scores. Conversions, pointers and output buffers are made here, before the clock starts.
Calls = tuple[Callable[..., Any], list[tuple[Any, ...]], Callable[[], Any]]
Engine = Callable[[np.ndarray], Calls]


def measure(engine: Engine, rows: np.ndarray, size: int, start: int, count: int) -> dict[str, Any]:
    """Microseconds a row, and the scores, for `count` rows from `start` in batches of `size`."""

    def calls(first: int, count: int, size: int) -> Calls:
        window = rows.take(range(first, first + count), axis=0, mode="wrap")
        return engine(window.reshape(-1, size, rows.shape[1]))

    function, arguments, scores = calls(start, count, size)
    # Warm up on other rows, so that no branch predictor has seen the timed ones.
    warm_up = calls(start + count, 200, min(size, 200))
    deque(starmap(*warm_up[:2]), 0)
    began = time.perf_counter()
    deque(starmap(function, arguments), 0)
    elapsed = time.perf_counter() - began
    return {"micros": elapsed / count * 1e6, "scores": np.ravel(scores()).tolist()}


def plain(predict: Callable[[np.ndarray], np.ndarray]) -> Engine:
    """An engine from a function that takes a matrix and returns its scores."""
    return lambda batches: (predict, [(b,) for b in batches], lambda: [predict(b) for b in batches])


def _pointer(array: np.ndarray) -> Any:
    """The argument that ctypes passes fastest. It keeps the array alive."""
    return ctypes.byref(ctypes.c_char.from_buffer(array))


def _built(path: Path, build: Callable[[str], object]) -> str:
    if not path.exists():
        print(f"Compiling {path.name} for {path.parent.name}", file=sys.stderr)
        partial = path.with_name(f"{os.getpid()}-{path.name}")
        build(str(partial))
        partial.rename(path)
    return str(path)


def _lleaves(model: Path, block: int) -> Engine:
    import lleaves

    def load(cache: str) -> Any:
        forest = lleaves.Model(str(model))
        forest.compile(cache, fblocksize=block, fcodemodel="small", use_fp64=False)
        return forest

    forest = load(_built(model.with_name(f"lleaves-{block}.o"), load))

    def engine(batches: np.ndarray) -> Calls:
        # Without argument types to check, and without releasing the GIL.
        root = ctypes.PYFUNCTYPE(None)(ctypes.cast(forest._c_entry_func, ctypes.c_void_p).value)
        root.argtypes = None
        out = np.zeros(batches.shape[:2], np.float32)
        pairs = zip(batches, out, strict=True)
        return root, [(_pointer(x), _pointer(y), 0, len(x)) for x, y in pairs], lambda: out

    return engine


def _tl2cgen_library(model: Path) -> str:
    import tl2cgen
    import treelite

    def build(path: str) -> None:
        forest = treelite.frontend.load_lightgbm_model(model)
        tl2cgen.export_lib(forest, "gcc", path, {"parallel_comp": 8}, options=["-march=native"])

    return _built(model.with_name("tl2cgen.so"), build)


def _tl2cgen_row(model: Path) -> Engine:
    # The generated function itself, which takes one row of doubles.
    predict = ctypes.PyDLL(_tl2cgen_library(model)).predict
    predict.restype = None

    def engine(batches: np.ndarray) -> Calls:
        rows = batches.reshape(-1, batches.shape[2]).astype(np.float64)
        out = np.zeros((len(rows), 1))
        pairs = zip(rows, out, strict=True)
        return predict, [(_pointer(x), 0, _pointer(y)) for x, y in pairs], lambda: out

    return engine


def _tl2cgen_batch(model: Path) -> Engine:
    import tl2cgen

    predictor = tl2cgen.Predictor(_tl2cgen_library(model), nthread=1)

    def engine(batches: np.ndarray) -> Calls:
        return plain(predictor.predict)([tl2cgen.DMatrix(b) for b in batches.astype(np.float64)])

    return engine


def _onnx_runtime(model: Path) -> Engine:
    import lightgbm
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    def build(path: str) -> None:
        booster = lightgbm.Booster(model_file=model)
        inputs = [("x", FloatTensorType([None, booster.num_feature()]))]
        graph = onnxmltools.convert_lightgbm(booster, initial_types=inputs, zipmap=False)
        onnxmltools.utils.save_model(graph, path)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(_built(model.with_name("model.onnx"), build), options)
    run, wanted = session._sess.run, [session.get_outputs()[-1].name]

    def engine(batches: np.ndarray) -> Calls:
        arguments = [(wanted, {"x": batch}, None) for batch in batches]
        return run, arguments, lambda: [run(*each)[0][:, -1] for each in arguments]

    return engine


def _lightgbm_row(model: Path) -> Engine:
    import lightgbm
    from lightgbm.basic import _LIB, _safe_call

    booster, config = lightgbm.Booster(model_file=model), ctypes.c_void_p()
    # A normal prediction, from all iterations, on float32.
    settings = (0, 0, -1, 0, booster.num_feature(), b"num_threads=1", ctypes.byref(config))
    _safe_call(_LIB.LGBM_BoosterPredictForMatSingleRowFastInit(booster._handle, *settings))
    length = _pointer(np.zeros(1, np.int64))

    def engine(batches: np.ndarray) -> Calls:
        rows = batches.reshape(-1, booster.num_feature())
        out = np.zeros((len(rows), 1))
        pairs = zip(rows, out, strict=True)
        arguments = [(config, _pointer(x), length, _pointer(y)) for x, y in pairs]
        return _LIB.LGBM_BoosterPredictForMatSingleRowFast, arguments, lambda: out

    return engine


PEERS: dict[str, Callable[[Path], Engine]] = {
    "lleaves": functools.partial(_lleaves, block=34),
    # lleaves advises against its cache blocking for single rows.
    "lleaves, one block": functools.partial(_lleaves, block=1_000_000),
    "TL2cgen, C call": _tl2cgen_row,
    "TL2cgen, batch": _tl2cgen_batch,
    "ONNX Runtime": _onnx_runtime,
    "LightGBM, C call": _lightgbm_row,
}


def main() -> None:
    rows = np.load(sys.argv[1])
    # The peers print, so the answers get standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    engine = functools.cache(lambda name, model: PEERS[name](Path(model)))
    for line in sys.stdin:
        name, model, *window = json.loads(line)
        print(json.dumps(measure(engine(name, model), rows, *window)), file=answers, flush=True)


if __name__ == "__main__":
    main()
