"""Module paths that this package answers to, though no file has them.

Stored pickles name our old paths. Programs written for the other `tfrecord` package import that package's
paths, and the rest of this folder implements them.

`import tfrecord` installs the finder, so this module must stay as light as that one.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

# For each path, the module that has its names now.
ALIASES = {
    "tfrecord.features": "tfrecord",
    "tfrecord.ragged": "tfrecord",
    "tfrecord.index.public": "tfrecord",
    "tfrecord.omissions": "tfrecord.read.omissions",
    "tfrecord.storage.seek": "tfrecord.inflate.seek",
    "tfrecord.schema.tfds": "tfrecord.schema.tfds_specs",
    "tfrecord.schema.tfds.specs": "tfrecord.schema.tfds_specs",
    "tfrecord.gpu": "tfrecord.decode.gpu",
    "tfrecord.gpu.ragged": "tfrecord.decode.gpu.ragged",
    "tfrecord.example_pb2": "tfrecord.compat.example_pb2",
    "tfrecord.iterator_utils": "tfrecord.compat.iterator_utils",
    "tfrecord.reader": "tfrecord.compat.reader",
    "tfrecord.tools": "tfrecord.compat.tfrecord2idx",
    "tfrecord.tools.tfrecord2idx": "tfrecord.compat.tfrecord2idx",
    "tfrecord.torch.dataset": "tfrecord.compat.torch_dataset",
}

# For a module, the names that it serves through `attribute`, by the module that has them.
EXTRA_NAMES: dict[str, dict[str, str]] = {
    "tfrecord": {
        "tfrecord.compat.iterator_utils": "cycle sample_iterators shuffle_iterator",
        "tfrecord.compat.reader": "example_loader extract_feature_dict multi_tfrecord_loader process_feature "
        "sequence_loader tfrecord_iterator tfrecord_loader",
        "tfrecord.compat.writer": "TFRecordWriter",
    },
    "tfrecord.torch": {"tfrecord.compat.torch_dataset": "MultiTFRecordDataset TFRecordDataset"},
    "tfrecord.writer": {"tfrecord.compat.writer": "TFRecordWriter example_pb2"},
}


def attribute(module_name: str, name: str) -> object:
    """For a module's `__getattr__`: one of its extra names, or a path below it, imported on first use."""
    if f"{module_name}.{name}" in ALIASES:
        return import_module(f"{module_name}.{name}")
    for home, names in EXTRA_NAMES.get(module_name, {}).items():
        if name in names.split():
            return getattr(import_module(home), name)
    raise AttributeError(f"module {module_name!r} has no attribute {name!r}")


class AliasFinder:
    """A finder and a loader, as `importlib` defines them."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ALIASES:
            return None
        is_package = any(other.startswith(f"{name}.") for other in ALIASES)
        return ModuleSpec(name, self, origin=name, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        real = import_module(ALIASES[module.__name__])

        def look_up(name: str) -> object:
            if name.startswith("__") and name != "__all__":
                raise AttributeError(name)
            return getattr(real, name) if hasattr(real, name) else attribute(module.__name__, name)

        vars(module).update(__getattr__=look_up, __dir__=lambda: dir(real))

    def get_code(self, name: str) -> CodeType:
        """What `python -m` runs."""
        return compile(f"from {ALIASES[name]} import main; main()", name, "exec")


def install() -> None:
    sys.meta_path.append(AliasFinder())
