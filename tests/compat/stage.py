"""What a play runs on: the stores and memory of whichever `mooncake.store` this process imports."""

import contextlib
import ctypes
import enum
import random
import zlib

import torch
from mooncake import store as api

LOOPBACK = "127.0.0.1"
KIB, MIB = 1 << 10, 1 << 20
SLOT = 256 * KIB  # the most that one value takes


class Pointer(int):
    """An address that is written down alike in every process."""

    def __new__(cls, base, offset):
        pointer = super().__new__(cls, base + offset)
        pointer.offset = offset
        return pointer


class Memory:
    def __init__(self, contents):
        self.array = ctypes.create_string_buffer(contents, len(contents))
        self.base, self.size = ctypes.addressof(self.array), len(contents)

    def at(self, offset):
        return Pointer(self.base, offset)


def config(**fields):
    made = api.ReplicateConfig()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def spell(value):
    """Returns a value as short text, without what differs between processes."""
    match value:
        case Pointer():
            return f"@{value.offset}"
        case [api.ReplicaDescriptor() as first, *_]:
            return spell(first)  # An upsert may change how many there are, so scenes count them.
        case list() | tuple():
            return f"[{', '.join(map(spell, value))}]"
        case dict():
            return spell(sorted(value.items(), key=lambda item: item[0]))
        case bytes() | api.BufferHandle():
            data = bytes(value)
            return repr(data) if len(data) <= 16 else f"<{len(data)} B, {zlib.crc32(data):08x}>"
        case torch.Tensor():
            flat = value.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
            data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
            return f"<{value.dtype} {list(value.shape)} {spell(data)}>"
        case api.ReplicaDescriptor() if value.is_memory_replica():
            return f"<{value.status.name} {value.get_memory_descriptor().buffer_descriptor.size}>"
        case enum.Enum() | api.TaskType() | api.TaskStatus():
            return value.name
        case None | int() | str():
            return repr(value)
    return f"<{type(value).__name__}>"


class Recorded:
    """Passes calls on to `subject`, and writes down each with its result or its exception."""

    def __init__(self, subject, lines):
        self.subject, self._lines = subject, lines

    def __getattr__(self, name):
        def call(*args, **keywords):
            result = None
            try:
                outcome = spell(result := getattr(self.subject, name)(*args, **keywords))
            except Exception as error:
                outcome = type(error).__name__
            self._lines.append((f"{name}({spell(args)[1:-1]})", outcome))
            return result

        return call


class Stage:
    """Two stores that each lend a segment, with registered memory to write from and read into."""

    def __init__(self, master, node, directory):
        self.master, self.node, self.directory = master, node, directory
        self.lines = []
        self.source = Memory(random.Random(0).randbytes(2 * SLOT))
        self.target = Memory(bytes(8 * SLOT))
        self.stores = [self.record(self.connect(64 * MIB)) for _ in range(2)]
        self.store = self.stores[0]
        self.segments = [store.subject.get_hostname() for store in self.stores]

    def connect(self, segment_size, local_buffer_size=16 * MIB):
        store = api.MooncakeDistributedStore()
        sizes = segment_size, local_buffer_size
        assert store.setup(LOOPBACK, "P2PHANDSHAKE", *sizes, "tcp", "", self.master) == 0
        for memory in (self.source, self.target):
            assert store.register_buffer(memory.base, memory.size) == 0
        return store

    def record(self, subject):
        return Recorded(subject, self.lines)

    def note(self, label, value):
        self.lines.append((label, spell(value)))

    @contextlib.contextmanager
    def noting_errors(self, label, *phrases):
        """Writes down the block's exception, and whether its message has each phrase."""
        try:
            yield
            self.note(label, None)
        except Exception as error:
            self.note(label, [type(error).__name__, *(text in str(error) for text in phrases)])

    def note_filled(self, pointers, sizes):
        """Writes down what reads left at these places. After a failure that is undefined."""
        places = zip(pointers, sizes, strict=True)
        self.note("memory", [ctypes.string_at(at, size) for at, size in places if size > 0])

    def play(self, scene, *args):
        """Returns the transcript of a scene that starts with an empty pool."""
        self.store.subject.remove_all(True)
        self.lines.clear()
        scene(self, *args)
        return list(self.lines)
