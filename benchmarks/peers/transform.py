"""tf.Transform on the wide log, by its quick path: Arrow batches from the reader to the encoder."""

import os
import sys
from typing import Any

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import apache_beam as beam
import grpc._server
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from tfx_bsl.public import tfxio


def features(columns: dict[str, Any]) -> dict[str, Any]:
    made = {"click": columns["click"]}
    for name, column in columns.items():
        if name.startswith("I"):
            made[f"{name}_scaled"] = tft.scale_to_z_score(column)
            made[f"{name}_bucket"] = tft.bucketize(column, 16)
        elif name.startswith("C"):
            made[name] = tft.compute_and_apply_vocabulary(
                column, frequency_threshold=2, num_oov_buckets=1, vocab_filename=name
            )
    return made


def _spec(name: str) -> Any:
    if name.startswith("I"):  # may be blank
        return tf.io.VarLenFeature(tf.float32)
    kind = tf.string if name.startswith("C") else tf.int64 if name == "click" else tf.float32
    return tf.io.FixedLenFeature([], kind)


def _listen_locally() -> None:
    """Beam's local runner would open its ports to the whole network."""
    add = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda server, address: add(
        server, address.replace("[::]", "127.0.0.1")
    )


def main(source: str, out: str, workers: str, mode: str) -> None:
    with open(source) as file:
        names = file.readline().strip().split(",")
    schema = tft.DatasetMetadata.from_feature_spec({name: _spec(name) for name in names}).schema
    log = tfxio.CsvTFXIO(
        source, names, telemetry_descriptors=["benchmark"], schema=schema, skip_header_lines=1
    ).Project([name for name in names if name != "probability"])
    options = PipelineOptions([f"--direct_num_workers={workers}", f"--direct_running_mode={mode}"])
    _listen_locally()
    # Named outright, because DirectRunner would download Prism.
    with beam.Pipeline(FnApiRunner(), options) as pipeline, tft_beam.Context(f"{out}/scratch"):
        rows = (pipeline | log.BeamSource(batch_size=10_000), log.TensorAdapterConfig())
        encoded, fitted = rows | tft_beam.AnalyzeAndTransformDataset(
            features, output_record_batches=True
        )
        records = beam.io.WriteToTFRecord(f"{out}/records")
        _ = encoded | tft_beam.EncodeTransformedDataset() | records
        _ = fitted | tft_beam.WriteTransformFn(f"{out}/fitted")


if __name__ == "__main__":
    main(*sys.argv[1:])
