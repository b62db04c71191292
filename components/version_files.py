"""The files of a registered version. docs/architecture.md describes each."""

MODEL = "model.onnx"
FLOAT_MODEL = "model.float32.onnx"  # only where MODEL is int8
WEIGHTS = "weights.safetensors"
SEEN = "training_images.txt"
RESULTS = "test_results.json"
EVALUATION = "evaluation.json"
