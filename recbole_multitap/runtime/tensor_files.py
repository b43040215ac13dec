"""Writing safetensors files."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from dataset_prep.store.files import replacing, scratch_folder


def write_tensors(
    path: Path, tensors: dict[str, Tensor], facts: dict[str, str] | None = None
) -> None:
    """Whole or not at all, and with no copy in memory. The caller holds the folder's lock."""
    # The library goes through a file of its own, which a kill leaves and only its owner reads.
    with replacing(path) as partial, scratch_folder(path.parent, "tensors") as scratch:
        partial.touch()
        try:
            save_file(tensors, scratch / path.name, facts)
        except SafetensorError as error:
            raise OSError(None, str(error), str(path)) from None
        (scratch / path.name).chmod(partial.stat().st_mode)
        (scratch / path.name).replace(partial)
