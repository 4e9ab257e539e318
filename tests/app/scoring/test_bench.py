import pandas as pd

import clickforest


def test_bench_measures_each_engine_and_size(trained, log_file, tmp_path):
    results = clickforest.bench(trained, log_file, (1, 50), tmp_path)
    assert [(r["engine"], r["batch"]) for r in results] == [
        (e, b) for e in ("forest", "savedmodel") for b in (1, 50)
    ]
    assert all(0 < result["p50_us"] <= result["p99_us"] for result in results)
    assert pd.read_json(tmp_path / "bench.json").shape == (4, 5)
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")
