import sys

import pytest

from supervisor.providers import Local

RUNTIMES = ["PyTorch", "ONNX Runtime"]


def local_on(runtime, *arguments):
    """`Local` chooses its runtime as it is made, by what is installed. These tests have both."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime" if runtime == "PyTorch" else "torch", None)
        return Local(*arguments)
