"""Location and download of a backbone's configuration and safetensors files."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from topotex._core.errors import TopotexError

DEFAULT_BACKBONE = "facebook/dinov2-small"
SUPPORTED_MODEL_TYPES = ("dinov2", "dinov2_with_registers")

_CONFIG_FILE_NAME = "config.json"
_WEIGHTS_FILE_NAME = "model.safetensors"


def locate_backbone(name: str, revision: str | None) -> Path:
    """Return the directory of backbone `name`: a local one, or a Hugging Face Hub snapshot.

    A cached snapshot is used without network access. A download is announced on standard error.
    """
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import errors, hf_hub_download

    def download_file(file_name: str, version: str | None, *, offline: bool = False) -> Path:
        return Path(hf_hub_download(name, file_name, revision=version, local_files_only=offline))

    try:
        with suppress(errors.LocalEntryNotFoundError):
            download_file(_CONFIG_FILE_NAME, revision, offline=True)
            return download_file(_WEIGHTS_FILE_NAME, revision, offline=True).parent
    except errors.HFValidationError as error:
        raise TopotexError(
            f"backbone {name!r} is neither an existing directory nor a model id such as "
            f"{DEFAULT_BACKBONE!r}. If its directory has moved, pass the new path as the backbone"
        ) from error

    print(f"downloading backbone {name!r} from the Hugging Face Hub", file=sys.stderr)
    try:
        directory = download_file(_CONFIG_FILE_NAME, revision).parent
        read_backbone_config(directory, name)  # Reject other models before the large download.
        return download_file(_WEIGHTS_FILE_NAME, directory.name).parent
    except TopotexError:
        raise
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
        raise TopotexError(
            f"backbone {name!r} is neither an existing directory nor an accessible Hugging Face "
            f"model with {_CONFIG_FILE_NAME} and {_WEIGHTS_FILE_NAME}: check its spelling, or use "
            f"{DEFAULT_BACKBONE!r}"
        ) from error
    except Exception as error:  # The HTTP client's exceptions share no base class with OSError.
        raise TopotexError(
            f"cannot download backbone {name!r} ({type(error).__name__}): check the model id and "
            f"the network connection, or copy its {_CONFIG_FILE_NAME} and {_WEIGHTS_FILE_NAME} to "
            "a directory and pass that directory as the backbone"
        ) from error


def read_backbone_config(directory: Path, name: str) -> dict[str, Any]:
    """Return the parsed configuration in `directory`, if its architecture is supported."""
    try:
        config = dict(json.loads((directory / _CONFIG_FILE_NAME).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise TopotexError(
            f"backbone {name!r} has no readable {_CONFIG_FILE_NAME}: expected a directory written "
            "by transformers' save_pretrained"
        ) from error
    if config.get("model_type") not in SUPPORTED_MODEL_TYPES:
        raise TopotexError(
            f"backbone {name!r} has the unsupported model type {config.get('model_type')!r}: "
            f"use a DINOv2 model, such as {DEFAULT_BACKBONE!r}"
        )
    return config


def find_weight_files(directory: Path, name: str) -> list[Path]:
    """Return the safetensors file in `directory`, or its shards."""
    paths = [*directory.glob(_WEIGHTS_FILE_NAME)] or sorted(directory.glob("model-*.safetensors"))
    if not paths:
        raise TopotexError(
            f"backbone {name!r} has no {_WEIGHTS_FILE_NAME}. Pickled weights can run code and are "
            "never loaded: convert them to safetensors"
        )
    return paths
