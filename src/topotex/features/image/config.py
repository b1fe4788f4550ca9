"""Descriptor methods as ordered lists of feature blocks, and their stored form."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

from topotex._core.errors import TopotexError
from topotex.features.backbone import Backbone, BackboneLike, resolve_backbone
from topotex.features.image.blocks import (
    Block,
    Coarseness,
    Color,
    Compactness,
    Contrast,
    Elongation,
    Patches,
    ScaleRatio,
    Shapes,
)
from topotex.features.image.supplementary_blocks import (
    BackboneTokens,
    Blankness,
    ChromaPatches,
    CoarsePatches,
    Photometric,
)


@dataclass(frozen=True)
class FeatureConfig:
    """A method's name, and the feature blocks that its descriptor concatenates."""

    name: str
    blocks: tuple[Block, ...]

    @cached_property
    def block_slices(self) -> dict[str, slice]:
        """The column slice of each block, by block name."""
        bounds = pairwise(
            accumulate((len(block.get_column_names()) for block in self.blocks), initial=0)
        )
        return {block.name: slice(*span) for block, span in zip(self.blocks, bounds, strict=True)}

    @property
    def size(self) -> int:
        return int(self.block_slices[self.blocks[-1].name].stop)

    @property
    def backbone(self) -> Backbone | None:
        """The pretrained network of the last block, if there is one and it is known."""
        last = self.blocks[-1]
        return last.backbone if isinstance(last, BackboneTokens) else None

    def truncate_after(self, block_name: str) -> FeatureConfig:
        """Return the configuration of the leading blocks, up to and including `block_name`."""
        return FeatureConfig(self.name, self.blocks[: [*self.block_slices].index(block_name) + 1])

    def with_blankness(self) -> FeatureConfig:
        """Return this configuration, with a blankness block appended if it has none."""
        if "blankness" in self.block_slices:
            return self
        return FeatureConfig(self.name, (*self.blocks, Blankness()))

    def with_tokens(self, token_size: int, backbone: Backbone | None) -> FeatureConfig:
        """Return this configuration with a backbone block appended, or replaced."""
        if self.name != "extended":
            raise TopotexError(f"a backbone requires method='extended', got {self.name!r}")
        blocks = [block for block in self.blocks if not isinstance(block, BackboneTokens)]
        return FeatureConfig(self.name, (*blocks, BackboneTokens(token_size, backbone)))

    def relocate_backbone(self, source: BackboneLike | None) -> FeatureConfig:
        """Return this stored configuration with its backbone's weights loaded from `source`."""
        if source is None:
            return self
        if not isinstance(block := self.blocks[-1], BackboneTokens):
            raise TopotexError(f"it was built without a backbone, so it cannot use {source}")
        stored = block.backbone
        backbone = stored.relocate_weights(source) if stored else resolve_backbone(source)
        if backbone.feature_count != block.token_size:
            raise TopotexError(
                f"backbone {backbone.name!r} has {backbone.feature_count} features per token, "
                f"expected {block.token_size}"
            )
        return self.with_tokens(block.token_size, backbone)


_CORE_BLOCKS = (Shapes(), Patches(), Color(), Coarseness())  # Invariant to brightness and contrast.
_SUPPLEMENTARY_BLOCKS = (Blankness(), Photometric(), CoarsePatches(), ChromaPatches())

METHODS = {
    config.name: config
    for config in (
        FeatureConfig("extended", _CORE_BLOCKS + _SUPPLEMENTARY_BLOCKS),
        FeatureConfig("si", (Contrast(), ScaleRatio(), Compactness(), Elongation())),
        FeatureConfig("ai", (Contrast(), ScaleRatio(), Compactness())),
    )
}

# The stored format. Block name -> (class, {stored key: attribute}). Released keys never change.
_HISTOGRAM_KEYS = {"min_area": "min_area", "bins": "bin_count"}
_BLOCK_SCHEMAS: dict[str, tuple[type[Block], dict[str, str]]] = {
    "elongation": (Elongation, _HISTOGRAM_KEYS),
    "compactness": (Compactness, _HISTOGRAM_KEYS),
    "scale": (ScaleRatio, _HISTOGRAM_KEYS | {"ancestors": "ancestor_count"}),
    "contrast": (Contrast, _HISTOGRAM_KEYS | {"reach": "max_score"}),
    "shapes": (Shapes, {"octave_weights": "octave_weights"}),
    "patches": (Patches, {"fine": "fine_weights", "coarse": "coarse_weights"}),
    "colour": (Color, {}),
    "coarseness": (Coarseness, {"octaves": "octave_count"}),
    "blankness": (Blankness, {}),
    "photometry": (Photometric, {}),
    "coarse_patches": (CoarsePatches, {}),
    "chroma_patches": (ChromaPatches, {}),
    "backbone": (BackboneTokens, {"token_size": "token_size", "weights": "backbone"}),
}


def serialize_config(config: FeatureConfig) -> dict[str, Any]:
    """Return the JSON-compatible form of `config` that indexes and models store."""
    blocks = {}
    for block in config.blocks:
        _, attributes = _BLOCK_SCHEMAS[block.name]
        blocks[block.name] = {key: getattr(block, name) for key, name in attributes.items()}
    if config.backbone is not None:
        blocks["backbone"]["weights"] = config.backbone.serialize()
    return {"name": config.name, "blocks": blocks}


def deserialize_config(stored: dict[str, Any]) -> FeatureConfig:
    """Invert `serialize_config`. Raise `TopotexError` for an unknown block or parameter."""
    blocks = []
    for name, parameters in stored["blocks"].items():
        if name not in _BLOCK_SCHEMAS or parameters.keys() - _BLOCK_SCHEMAS[name][1].keys():
            raise TopotexError(f"feature block {name!r} requires a newer release: upgrade topotex")
        block_class, attributes = _BLOCK_SCHEMAS[name]
        arguments: dict[str, Any] = {
            attributes[key]: tuple(value) if isinstance(value, list) else value
            for key, value in parameters.items()
        }
        if arguments.get("backbone"):
            arguments["backbone"] = Backbone.deserialize(parameters["weights"])
        blocks.append(block_class(**arguments))
    return FeatureConfig(stored["name"], tuple(blocks))


def get_feature_config(
    method: str | FeatureConfig, backbone: BackboneLike | None = None
) -> FeatureConfig:
    """Return the configuration `method`, or the one of that name, with an optional backbone."""
    if isinstance(method, FeatureConfig):
        return method.relocate_backbone(backbone)
    if not isinstance(method, str) or method not in METHODS:
        raise TopotexError(f"unknown method {method!r}: choose {', '.join(METHODS)}")
    if backbone is None:
        return METHODS[method]
    resolved = resolve_backbone(backbone)
    return METHODS[method].with_tokens(resolved.feature_count, resolved)


def feature_names(
    method: str | FeatureConfig = "extended", *, backbone: BackboneLike | None = None
) -> list[str]:
    """Return the name of each column of `describe`.

    Parameters
    ----------
    method : {"extended", "si", "ai"}
        The descriptor method.
    backbone : str or path, optional
        The pretrained network whose columns follow. See `describe`.

    Returns
    -------
    names : list of str
        One ``"block.column"`` name per column.

    Raises
    ------
    TopotexError
        If `method` is unknown.

    Examples
    --------
    >>> feature_names("si")[49:51]
    ['contrast.49', 'scale.dark.0']
    """
    blocks = get_feature_config(method, backbone).blocks
    return [f"{block.name}.{column}" for block in blocks for column in block.get_column_names()]
