"""The weights that PathSum's policy starts from: the shipped ones, a user's, or random ones."""

import warnings
from pathlib import Path

import torch

from tkgrl._utils.errors import DataWarning, UserError, quoted
from tkgrl._utils.seeding import seeded
from tkgrl._utils.tensor_files import DamagedTensors, unpacked_tensors
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.network import PortableNetwork

WEIGHTS_FORMAT = 2  # Goes up whenever the inputs or the layers of `PortableNetwork` change.
SHIPPED = Path(__file__).with_name("pretrained.safetensors")


def start_weights(config: PathSumConfig) -> dict[str, torch.Tensor] | None:
    """The `portable_weights` to start from, or None for a random start. Refused unless they fit `config`."""
    if (start := config.settled_start) == "random":
        return None
    if (start == "pretrained" or not config.statistics) and (cause := config.why_not_pretrained):
        raise UserError(f"PathSum cannot start from {quoted(start)}, since {cause}. Give --start random.")
    path = SHIPPED if start == "pretrained" else Path(start).expanduser()
    remedy = "--start takes pretrained, random, or a file that this version's tkgrl pretrain wrote."
    try:
        weights, about = unpacked_tensors(path)
    except DamagedTensors as error:
        raise UserError(f"{path} {error}. {remedy}") from None
    if not isinstance(about, dict) or about.get("format") != WEIGHTS_FORMAT or "settings" not in about:
        raise UserError(f"{path} holds no pretrained weights, or those of another version. {remedy}")
    with seeded(0):  # On the device "meta" it would wait a second for torch's imports.
        shapes = {
            name: tensor.shape for name, tensor in PortableNetwork(0, config.width).portable_weights().items()
        }
    if shapes != {name: tensor.shape for name, tensor in weights.items()}:
        raise UserError(
            f"The weights in {path} do not have the width {config.width}. Give their own as --width."
        )
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise UserError(f"{path} holds weights that are not finite. Pretrain them again.")
    if not about.get("finished", True):
        warnings.warn(
            f"{path} is from update {about['updates']:,} of {about['settings']['updates']:,} of an "
            "unfinished pretraining. To finish it, give tkgrl pretrain the same arguments and --resume.",
            DataWarning,
            stacklevel=1,
        )
    return weights
