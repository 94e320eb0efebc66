"""Run each ``.onnx`` in a folder on the ``.npz`` files of inputs beside it, in a process that never imports torch."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

if __name__ == "__main__":
    for path in Path(sys.argv[1]).glob("*.onnx"):
        session = onnxruntime.InferenceSession(path)
        assert {entry.shape[0] for entry in session.get_inputs()} == {"batch"}
        for inputs in path.parent.glob(f"{path.stem}.*.npz"):
            np.save(inputs.with_suffix(".npy"), session.run(["action"], dict(np.load(inputs)))[0])
    assert "torch" not in sys.modules
