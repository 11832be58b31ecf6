"""With this folder on PYTHONPATH, each process that imports torch gets the pretend CUDA device.

It needs Linux, a C compiler, and a build of torch for CUDA.
"""

import ctypes
import subprocess
import sys
import tempfile
from importlib.machinery import PathFinder

# Autograd would ask the driver for streams. These two answers, in place before torch is loaded, say
# that there is no accelerator: at::accelerator::getAccelerator(bool) and isAccelerator(DeviceType).
_NO_STREAMS = """
int _ZN2at11accelerator14getAcceleratorEb(void) { return 0; }
int _ZN2at11accelerator13isAcceleratorEN3c1010DeviceTypeE(void) { return 0; }
"""


def _load_before_torch():
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/no_streams.so"]
        subprocess.run(command, input=_NO_STREAMS, text=True, check=True)
        ctypes.CDLL(command[-1], ctypes.RTLD_GLOBAL)


class _TorchFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "torch" or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_install(module):
            _load_before_torch()
            execute(module)
            __import__("pretend_cuda").install()

        spec.loader.exec_module = execute_and_install
        return spec


if "--multiprocessing-fork" not in sys.orig_argv:  # a worker that loads audio uses no device
    sys.meta_path.insert(0, _TorchFinder)
