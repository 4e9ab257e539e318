"""Imports TensorFlow and Beam, with their start-up chatter kept out of the terminal."""

import logging
import os
import sys
import tempfile
from typing import Any

hidden_from_keras: list[str] = []
"""Optional libraries that Keras is not to find. Only who owns the process may name any."""


def tensorflow() -> Any:
    """Imports it. Its C++ code logs before it reads any setting, straight to standard error."""
    if "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.environ["KERAS_BACKEND"] = "tensorflow"
        kept = os.dup(2)
        hidden = [name for name in hidden_from_keras if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
        with tempfile.TemporaryFile() as chatter:
            os.dup2(chatter.fileno(), 2)
            try:
                import tensorflow

                tensorflow.config.list_physical_devices()
            finally:
                os.dup2(kept, 2)
                os.close(kept)
                for name in hidden:
                    del sys.modules[name]
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)
    import tensorflow

    return tensorflow


def beam() -> Any:
    """Imports it. It warns, on the root logger, about cloud libraries that we do not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        import apache_beam
    finally:
        logging.disable(before)
    logging.getLogger("apache_beam").setLevel(logging.ERROR)
    return apache_beam
