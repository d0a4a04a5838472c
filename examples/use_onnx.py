"""An exported policy, without pixelfleet: pixelfleet export RUN_DIR && python use_onnx.py RUN_DIR/policy.onnx"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
_, stack, height, width, channels = session.get_inputs()[0].shape
images = np.zeros((1, stack, height, width, channels), np.uint8)
[control] = session.run(["control"], {"images": images})
print(*control[0])
