"""Writing safetensors files."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from dataset_prep.store.files import replacing


def write_tensors(
    path: Path, tensors: dict[str, Tensor], facts: dict[str, str] | None = None
) -> None:
    """Whole or not at all, and with no copy in memory. The caller holds the folder's lock."""
    with replacing(path) as partial:
        # The library goes through a file of its own, which a kill leaves and only its owner reads.
        for litter in path.parent.glob(".tmp??????"):
            litter.unlink()
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, facts)
        except SafetensorError as error:
            raise OSError(None, str(error), str(path)) from None
        partial.chmod(mode)
