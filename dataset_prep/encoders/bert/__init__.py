"""BERT encoders on the CPU through ONNX Runtime, in int8 or float32."""
