"""Features from a pretrained DINOv2 network. No other module imports torch or transformers.

Inference is float32 on the CPU. bfloat16 is up to twice as fast on some processors, but it is
emulated on others and would make stored models depend on the machine.
"""

import hashlib
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex._core.parallel import reserve_threads, resolve_thread_count
from topotex.features.backbone_files import (
    find_weight_files,
    locate_backbone,
    read_backbone_config,
)
from topotex.io.image import Image
from topotex.preprocessing.planes import get_rgb_weights
from topotex.preprocessing.tiling import Tile, map_tiles, plan_tiles

MARGIN_PATCH_COUNT = 4  # Context on each side of a tile. Overlaps are twice this, and are blended.

_MAX_TILE_PATCH_COUNT = 40  # Per side. The cost of attention is quadratic in a tile's area.
_POOLING_SIDE = 224  # Pixels. The short side to which an image is resized for pooled tokens.
_MAX_POOLING_PATCH_COUNT = 160  # On the long side, which bounds the cost of a narrow image.
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

_load_lock = threading.Lock()

type BackboneLike = str | os.PathLike[str] | Backbone


@dataclass(frozen=True)
class Backbone:
    """A small, picklable reference to pretrained weights. Create it with `resolve_backbone`.

    The network is loaded on first use and cached per process. References to the same weights are
    equal, wherever the weights are stored.
    """

    name: str = field(compare=False)  # A Hugging Face model id, or an absolute directory path.
    digest: str  # SHA-256 of the weight tensors.
    feature_count: int  # The width of a token.
    revision: str | None = field(default=None, compare=False)  # The Hub commit of a model id.

    def serialize(self) -> dict[str, Any]:
        """Return the JSON-compatible form that models and indexes store."""
        return {
            "id": self.name,
            "digest": self.digest,
            "feature_count": self.feature_count,
            "revision": self.revision,
        }

    @classmethod
    def deserialize(cls, stored: dict[str, Any]) -> Backbone:
        """Invert `serialize`. This neither imports torch nor downloads anything."""
        revision = None if stored["revision"] is None else str(stored["revision"])
        return cls(str(stored["id"]), str(stored["digest"]), int(stored["feature_count"]), revision)

    def relocate_weights(self, source: BackboneLike) -> Backbone:
        """Return a reference to these weights at `source`. Raise `TopotexError` if they differ."""
        backbone = resolve_backbone(source)
        self._validate_digest(backbone.name, backbone.digest)
        return backbone

    def load_model(self) -> Any:
        """Return the transformers model. Raise `TopotexError` if its weights have changed."""
        network = _load_network(self.name, self.revision)
        self._validate_digest(self.name, network.digest)
        return network.model

    def compute_patch_tokens(
        self, planes: Array, stride: int = 14, *, n_jobs: int | None = -1
    ) -> Array:
        """Compute a grid of local features. A large image is processed in blended tiles.

        Parameters
        ----------
        planes : (C, H, W) float32
            Finite intensities of about 0 to 1, as from `normalize_intensity`, which also fills
            masked pixels. Any channel count is mixed to RGB.
        stride : int
            Pixels of `planes` per token side. They are resized to the network's patch size.
        n_jobs : int
            Number of threads. -1 means all cores.

        Returns
        -------
        tokens : (ceil(H / stride), ceil(W / stride), feature_count) float32
            Token (i, j) describes the `stride` x `stride` pixels from (i, j) * `stride`.
        """
        return self._compute_tokens(_convert_to_rgb(planes), stride, n_jobs)[1]

    def compute_pooled_tokens(
        self, planes: Array, mask: Array | None = None, *, n_jobs: int | None = -1
    ) -> Array:
        """Compute global features of the bounding box of `mask`, at a short side of 224 pixels.

        Parameters
        ----------
        planes : (C, H, W) float32
            As for `compute_patch_tokens`.
        mask : (H, W) bool, optional
            True at valid pixels, of which there must be one. It weights the mean patch token.
        n_jobs : int
            Number of threads. -1 means all cores.

        Returns
        -------
        tokens : (2, feature_count) float32
            The class token and the mean patch token, each with unit L2 norm.
        """
        if mask is not None:
            rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
            box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            planes, mask = planes[:, *box], mask[box]
        patch_size, shape = self.load_model().config.patch_size, planes.shape[1:]
        zoom = min(_POOLING_SIDE / patch_size / min(shape), _MAX_POOLING_PATCH_COUNT / max(shape))
        grid_shape = [max(round(side * zoom), 1) for side in shape]
        with _limit_torch_threads(1):
            resized = _resize_planes(planes, [side * patch_size for side in grid_shape])
            weights = None if mask is None else _resize_planes(mask[None], grid_shape)[0]
        class_token, tokens = self._compute_tokens(_convert_to_rgb(resized), patch_size, n_jobs)
        pooled = np.array([class_token, np.average(tokens, (0, 1), weights)], np.float32)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    def _compute_tokens(self, rgb: Array, stride: int, n_jobs: int | None) -> tuple[Array, Array]:
        """Return the class token, averaged over tiles, and the blended grid of patch tokens."""
        image = Image(np.moveaxis(rgb, 0, 2))
        tiles = _plan_balanced_tiles(image.shape, stride)
        thread_count = resolve_thread_count(n_jobs)
        threads_per_tile = max(thread_count // len(tiles), 1)
        run_tile = partial(_run_network, self.load_model(), stride, threads_per_tile)
        grid_shape = [math.ceil(side / stride) for side in image.shape]
        tokens = np.zeros((*grid_shape, self.feature_count), np.float32)
        weight_sums, class_tokens = np.zeros((*grid_shape, 1), np.float32), []
        for tile, (class_token, tile_tokens) in map_tiles(
            run_tile, image, tiles, n_jobs=thread_count
        ):
            box = tuple(slice(s.start // stride, math.ceil(s.stop / stride)) for s in tile.padded)
            weights = np.outer(*map(_compute_blend_weights, tile_tokens.shape[:2]))[..., None]
            tokens[box] += weights * tile_tokens
            weight_sums[box] += weights
            class_tokens.append(class_token)
        tokens /= weight_sums
        return np.mean(class_tokens, axis=0), tokens

    def _validate_digest(self, name: str, digest: str) -> None:
        if digest != self.digest:
            raise TopotexError(
                f"backbone {name!r} has different weights (digest {digest[:12]}) from those that "
                f"this model or index was built with ({self.name!r}, digest {self.digest[:12]}): "
                "use the original weights, or rebuild it"
            )


def resolve_backbone(source: BackboneLike) -> Backbone:
    """Load a backbone, downloading it if necessary, and return a reference to its weights.

    Parameters
    ----------
    source : str, os.PathLike or Backbone
        A Hugging Face model id, or a directory with ``config.json`` and ``model.safetensors``.
        A `Backbone` is returned unchanged.

    Raises
    ------
    TopotexError
        If the `backbone` extra is missing, the download fails or the model is not a DINOv2.
    """
    if isinstance(source, Backbone):
        return source
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise TopotexError(f"backbone must be a model id or a directory, got {source!r}")
    is_local = not isinstance(source, str) or Path(source).expanduser().is_dir()
    name = str(Path(source).expanduser().resolve() if is_local else source)
    model, digest, directory = _load_network(name, None)
    return Backbone(name, digest, model.config.hidden_size, None if is_local else directory.name)


class _Network(NamedTuple):
    model: Any
    digest: str
    directory: Path


def _load_network(name: str, revision: str | None) -> _Network:
    if not all(map(find_spec, ("torch", "transformers"))):
        raise TopotexError(
            f"backbone {name!r} requires torch and transformers: install topotex with its "
            '`backbone` extra (pip install ".[backbone]" in its source directory)'
        )
    with _load_lock:
        directory = locate_backbone(name, revision)
        read_backbone_config(directory, name)
        files = [(p, p.stat().st_mtime_ns) for p in find_weight_files(directory, name)]
        return _read_network(directory, name, tuple(files))


@lru_cache(maxsize=2)
def _read_network(directory: Path, name: str, files: tuple[tuple[Path, int], ...]) -> _Network:
    """Build the model from safetensors `files`, whose modification times key the cache."""
    import torch
    import transformers
    from safetensors.torch import load_file

    stored_config = read_backbone_config(directory, name)
    config_class = transformers.CONFIG_MAPPING[stored_config["model_type"]]
    # Only architecture parameters are used. Other keys can name remote code or pickled weights.
    keys = config_class().to_dict().keys() - transformers.PreTrainedConfig().to_dict().keys()
    keys -= {"stage_names", "out_features", "out_indices"}
    try:
        config = config_class(**{key: stored_config[key] for key in keys & stored_config.keys()})
        tensors = {key: t.float() for path, _ in files for key, t in load_file(path).items()}
        # Tensor names are left out, as they differ between versions of transformers.
        digests = sorted(hashlib.sha256(tensor.numpy()).digest() for tensor in tensors.values())
        model_class: Any = transformers.MODEL_MAPPING[config_class]
        with _suppress_transformers_output():
            model, report = model_class.from_pretrained(
                None,
                config=config,
                state_dict=tensors,
                dtype=torch.float32,
                output_loading_info=True,
            )
        if report["missing_keys"]:  # transformers has initialized these randomly.
            raise ValueError(f"tensor {min(report['missing_keys'])} is missing")
        if config.num_channels != 3:
            raise ValueError(f"expected 3 input channels, got {config.num_channels}")
    except Exception as error:
        raise TopotexError(
            f"cannot load backbone {name!r}: {error}. Replace the files in {directory}"
        ) from error
    return _Network(model.eval(), hashlib.sha256(b"".join(digests)).hexdigest(), directory)


@contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()  # type: ignore[no-untyped-call]


@contextmanager
def _limit_torch_threads(thread_count: int) -> Iterator[None]:
    import torch

    previous_count = torch.get_num_threads()
    try:
        with reserve_threads(thread_count) as reserved_count:
            torch.set_num_threads(reserved_count)
            yield
    finally:
        torch.set_num_threads(previous_count)


def _convert_to_rgb(planes: Array) -> Array:
    if len(planes) in (1, 3):
        return np.broadcast_to(planes, (3, *planes.shape[1:]))
    return np.tensordot(get_rgb_weights(len(planes)).astype(np.float32), planes, 1)


def _resize_planes(planes: Array, shape: list[int]) -> Array:
    """Resize (C, H, W) `planes` to `shape` by anti-aliased bilinear interpolation."""
    import torch

    batch = torch.from_numpy(np.require(planes, np.float32, ["C", "W"]))[None]
    resized = torch.nn.functional.interpolate(batch, shape, mode="bilinear", antialias=True)
    return resized[0].numpy()


def _plan_balanced_tiles(shape: tuple[int, int], stride: int) -> list[Tile]:
    """Split each axis evenly, so that no tile is too narrow to give the network context."""
    axes = []
    for length in shape:
        tile_size = math.ceil(length / math.ceil(length / (_MAX_TILE_PATCH_COUNT * stride)))
        tiles = plan_tiles((length, 1), MARGIN_PATCH_COUNT * stride, stride, tile_size)
        axes.append([[rows for rows, _ in tile] for tile in tiles])
    return [Tile(*zip(*spans, strict=True)) for spans in product(*axes)]


def _compute_blend_weights(length: int) -> Array:
    """Return `length` weights that ramp up over the overlap at each end of a tile."""
    distances = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.minimum(distances / (2 * MARGIN_PATCH_COUNT), 1).astype(np.float32)


def _run_network(
    model: Any, stride: int, thread_count: int, region: Image, _: Tile
) -> tuple[Array, Array]:
    """Return the class token and the (h, w, D) patch tokens of an RGB `region`."""
    import torch

    padding = [(0, -side % stride) for side in region.shape]
    pixels = np.pad(region.pixels, [*padding, (0, 0)], "symmetric")
    planes = np.moveaxis((pixels - _IMAGENET_MEAN) / _IMAGENET_DEVIATION, 2, 0)
    height, width = (side // stride for side in planes.shape[1:])
    with _limit_torch_threads(thread_count), torch.inference_mode():
        patch_size = model.config.patch_size
        planes = _resize_planes(planes, [height * patch_size, width * patch_size])
        tokens = model(torch.from_numpy(planes)[None]).last_hidden_state[0].float().numpy()
    # Register tokens, if any, lie between the class token and the patch tokens.
    return tokens[0].copy(), tokens[-height * width :].reshape(height, width, -1)
