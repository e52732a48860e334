"""Device memory for test scripts, from whichever driver the linker finds."""

import ctypes
import os
import random
import sys
import types
from collections import namedtuple
from ctypes import byref, c_int, c_long, c_size_t, c_void_p

REAL = os.environ.get("ACCELERATORS") == "real"


class Accelerator:
    def call(self, name, *arguments):
        result = getattr(self.library, name)(*arguments)
        assert result == 0, f"{name} gave {result}"

    def upload(self, data):
        address = self.allocate(len(data))
        self.copy(c_void_p(address), data, len(data), 1)
        return address

    def download(self, address, size):
        data = ctypes.create_string_buffer(size)
        self.copy(data, c_void_p(address), size, 2)
        return data.raw

    def dial(self, name, by=0):
        """Turns and reads one of the stand-in's dials. A real device has only zeros."""
        return 0 if REAL else self.library.standin_turn(name.encode(), c_long(by))


class GPU(Accelerator):
    kind = "cuda"

    def __init__(self, index=0):
        self.library, handle, context = ctypes.CDLL("libcuda.so.1"), c_int(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(handle), index)
        self.call("cuDevicePrimaryCtxRetain", byref(context), handle)
        self.call("cuCtxPushCurrent_v2", context)

    def allocate(self, size, pinned=False):
        address = c_void_p()
        name, *flags = ("cuMemHostAlloc", 1) if pinned else ("cuMemAlloc_v2",)
        self.call(name, byref(address), c_size_t(size), *flags)
        return address.value

    def copy(self, target, source, size, _):
        self.call("cuMemcpy", target, source, c_size_t(size))
        self.call("cuCtxSynchronize")


class NPU(Accelerator):
    kind = "npu"

    def __init__(self, index=0):
        self.library = ctypes.CDLL("libacl_rt.so")
        self.library.aclInit(None)  # The store may have been first.
        self.call("aclrtSetDevice", index)

    def allocate(self, size, pinned=False):
        address = c_void_p()
        name, *policy = ("aclrtMallocHost",) if pinned else ("aclrtMalloc", 1)
        self.call(name, byref(address), c_size_t(size), *policy)
        return address.value

    def copy(self, target, source, size, direction):
        self.call("aclrtMemcpy", target, c_size_t(size), source, c_size_t(size), direction)


class PagedCache:
    """An engine's KV cache: an allocation for each layer, and in it a page for each block."""

    LAYERS, BLOCKS, PAGE = 4, 64, 32 << 10
    LAYER_BYTES = BLOCKS * PAGE

    def __init__(self, device, seed):
        self._device = device
        self.layers = [device.upload(self._layer(seed, i)) for i in range(self.LAYERS)]

    def _layer(self, seed, layer):
        return random.Random(f"{seed} {layer}").randbytes(self.LAYER_BYTES)

    def pages(self, blocks, layers=range(LAYERS)):
        """Returns the pointers and the sizes for each block."""
        pointers = [[self.layers[i] + block * self.PAGE for i in layers] for block in blocks]
        return pointers, [[self.PAGE] * len(layers) for _ in blocks]

    def holds(self, blocks, seed, their_blocks):
        """Returns whether these blocks equal those that another cache began with."""
        for i, address in enumerate(self.layers):
            ours, theirs = self._device.download(address, self.LAYER_BYTES), self._layer(seed, i)
            for a, b in zip(blocks, their_blocks, strict=True):
                if ours[a * self.PAGE :][: self.PAGE] != theirs[b * self.PAGE :][: self.PAGE]:
                    return False
        return True


Place = namedtuple("Place", "type")


class Tensor:
    """What the store uses of torch.Tensor. `waits` counts the waits for the caller's stream."""

    layout, waits = "strided", 0

    def __init__(self, kind, address, size):
        self.device, self.data_ptr, self.numel = Place(kind), lambda: address, lambda: size
        self.element_size = self.is_contiguous = self.untyped_storage = lambda: 1

    @classmethod
    def pose_as_torch(cls):
        def synchronize():
            cls.waits += 1

        space = types.SimpleNamespace
        backend = space(current_stream=lambda _: space(synchronize=synchronize))
        sys.modules["torch"] = space(
            Tensor=cls, strided="strided", cuda=backend, npu=backend, version=space(hip=None)
        )
