"""Hugging Face chat models, in this process.

`engine` turns a request into tokens and tokens into a reply. A model only scores the next token, on PyTorch
(`torch_model`) or on ONNX Runtime (`onnx_model`). No library of an extra is imported until a model loads.
"""
