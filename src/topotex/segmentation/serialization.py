"""The stored keys of a segmentation model. Attribute names elsewhere never reach a file.

A model is a list of experts, each with its feature blocks and weights, and the rule that combines
them. An expert's arrays are stored under its name, as in ``region/weights``.
"""

from typing import Any, NamedTuple

from topotex._core.arrays import Array
from topotex._core.errors import TopotexError
from topotex.features.backbone import Backbone
from topotex.features.pixel.tokens import TokenBlock
from topotex.io.channels import ChannelSelection
from topotex.io.units import MICROMETERS_PER_UNIT
from topotex.preprocessing.channel_mixing import ChannelMixing
from topotex.preprocessing.intensity import IntensityRange
from topotex.segmentation.normalization import IntensityNormalizer, SearchConfig
from topotex.segmentation.pixel.adaptation import FeatureStatistics
from topotex.segmentation.pixel.classifier import LandmarkClassifier
from topotex.segmentation.pixel.model_expert import FusionRule, PixelExpert
from topotex.segmentation.pixel.novelty import NoveltyModel
from topotex.segmentation.predictor import ModelParameters, Predictor
from topotex.segmentation.preprocessor import Preprocessor, Resolution
from topotex.segmentation.region.discriminant import Discriminant
from topotex.segmentation.region.model_expert import RegionExpert

type Settings = dict[str, Any]
type Arrays = dict[str, Array]

_REGION_BLOCK, _TOKEN_BLOCK = "pooled-responses", "backbone-tokens"
_DENSE_BLOCKS = ("shape-profile", "filter-bank")
_BLOCKS_BY_EXPERT = {"region": {_REGION_BLOCK}, "pixel": {*_DENSE_BLOCKS, _TOKEN_BLOCK}}
_RULE_NAME = "penalized-scores"
_MIN_PRINT_DPI, _MAX_PRINT_DPI, _DPI_TOLERANCE = 50, 1201, 0.015  # Dots per inch.


class LabelInfo(NamedTuple):
    """What a model knows of its labels, by label value."""

    names: dict[int, str]
    colors: dict[int, Any]
    held_out_recall: dict[int, float]


def serialize_model(predictor: Predictor, labels: LabelInfo) -> tuple[Settings, Arrays]:
    """Return the JSON settings and the named arrays of a model file."""
    normalizer, region, pixel, rule, token_block = predictor.parameters
    preprocessor = predictor.preprocessor
    region_block = {
        "sigma": preprocessor.superpixel_sigma,
        "pools": region.pooling_steps,
        "smoothing": region.pairwise_weight,
        "contrast": region.mean_contrast,
    }
    settings: Settings = {
        "scale": preprocessor.scale,
        "pixel_size": preprocessor.resolution.pixel_size,
        "downsample_factor": preprocessor.resolution.downsample_factor,
        "standard": [normalizer.reference_range.black, normalizer.reference_range.white],
        "dtype": normalizer.reference_dtype,
        "range_search": {
            "patch_size": normalizer.config.patch_size,
            "patches_per_axis": normalizer.config.patches_per_axis,
            "coarse_grid": normalizer.config.coarse_grid,
            "absolute_jacobian": normalizer.config.has_absolute_jacobian,
        },
        "channels": preprocessor.channels.serialize(),
        "label_names": labels.names,
        "label_colors": labels.colors,
        "held_out_recall": labels.held_out_recall,
        "experts": [{"name": "region", "features": {_REGION_BLOCK: region_block}}],
        "rule": None,
    }
    arrays = {
        "classes": predictor.classes,
        "means": normalizer.means,
        "covariances": normalizer.covariances,
        "region/weights": region.discriminant.weights,
        "region/biases": region.discriminant.biases,
        "region/subclass_offsets": region.discriminant.subclass_offsets,
    }
    if preprocessor.mixing:
        arrays["gray_weights"] = preprocessor.mixing.gray_weights
        arrays["texture_weights"] = preprocessor.mixing.texture_weights
    if pixel and rule:
        blocks: Settings = {name: {} for name in _DENSE_BLOCKS}
        if token_block:
            blocks[_TOKEN_BLOCK] = token_block.backbone.serialize()
            arrays["pixel/token_axes"] = token_block.axes
            arrays["pixel/token_weights"] = token_block.weights
        settings["experts"].append(
            {
                "name": "pixel",
                "features": blocks,
                "reference_contrast": pixel.statistics.contrast,
                "novelty_limit": pixel.novelty_model.max_squared_distance,
            }
        )
        settings["rule"] = {"name": _RULE_NAME, "inverse_temperature": rule.inverse_temperature}
        arrays |= {
            "pixel/mean": pixel.classifier.mean,
            "pixel/gain": pixel.classifier.gain,
            "pixel/landmarks": pixel.classifier.landmarks,
            "pixel/weights": pixel.classifier.weights,
            "pixel/biases": pixel.classifier.biases,
            "pixel/reference_mean": pixel.statistics.mean,
            "pixel/novelty_mean": pixel.novelty_model.mean,
            "pixel/novelty_whitening": pixel.novelty_model.whitening,
            "rule/region_weights": rule.region_weights,
        }
    return settings, arrays


def deserialize_model(
    settings: Settings, arrays: Arrays, version: int
) -> tuple[Predictor, LabelInfo]:
    """Invert `serialize_model`, for a file of the format `version`."""
    if version == 1:
        settings, arrays = _migrate_format_1(settings, arrays)
    experts = {expert["name"]: expert for expert in settings["experts"]}
    _validate_names(experts, settings["rule"])
    search = settings["range_search"]
    normalizer = IntensityNormalizer(
        reference_range=IntensityRange(*settings["standard"]),
        reference_dtype=settings["dtype"],
        means=arrays["means"],
        covariances=arrays["covariances"],
        config=SearchConfig(
            search["patch_size"],
            search["patches_per_axis"],
            tuple(search["coarse_grid"]),
            search["absolute_jacobian"],
        ),
    )
    block = experts["region"]["features"][_REGION_BLOCK]
    discriminant = Discriminant(
        arrays["region/weights"], arrays["region/biases"], arrays["region/subclass_offsets"]
    )
    region = RegionExpert(
        tuple(block["pools"]), float(block["smoothing"]), float(block["contrast"]), discriminant
    )
    parameters = ModelParameters(normalizer, region)
    if "pixel" in experts:
        parameters = _add_pixel_expert(parameters, experts["pixel"], settings["rule"], arrays)
    mixing = None
    if "gray_weights" in arrays:
        mixing = ChannelMixing(arrays["gray_weights"], arrays["texture_weights"])
    pixel_size = None if settings["pixel_size"] is None else float(settings["pixel_size"])
    resolution = Resolution(pixel_size, settings["downsample_factor"])
    preprocessor = Preprocessor(
        settings["scale"],
        resolution,
        block["sigma"],
        ChannelSelection.deserialize(settings["channels"]),
        normalizer.channel_count,
        mixing,
    )
    names, colors, recall = (
        {int(label): tuple(v) if isinstance(v, list) else v for label, v in settings[key].items()}
        for key in ("label_names", "label_colors", "held_out_recall")
    )
    return Predictor(parameters, preprocessor, arrays["classes"]), LabelInfo(names, colors, recall)  # type: ignore[arg-type]


def _add_pixel_expert(
    parameters: ModelParameters, expert: Settings, rule: Settings, arrays: Arrays
) -> ModelParameters:
    classifier = LandmarkClassifier(
        mean=arrays["pixel/mean"],
        gain=arrays["pixel/gain"],
        landmarks=arrays["pixel/landmarks"],
        weights=arrays["pixel/weights"],
        biases=arrays["pixel/biases"],
    )
    statistics = FeatureStatistics(arrays["pixel/reference_mean"], expert["reference_contrast"])
    novelty_model = NoveltyModel(
        arrays["pixel/novelty_mean"], arrays["pixel/novelty_whitening"], expert["novelty_limit"]
    )
    token_block = None
    if stored := expert["features"].get(_TOKEN_BLOCK):
        backbone = Backbone.deserialize(stored)
        token_block = TokenBlock(
            backbone, arrays["pixel/token_axes"], arrays["pixel/token_weights"]
        )
    return parameters._replace(
        pixel_expert=PixelExpert(classifier, statistics, novelty_model),
        rule=FusionRule(arrays["rule/region_weights"], rule["inverse_temperature"]),
        token_block=token_block,
    )


def _validate_names(experts: dict[str, Settings], rule: Settings | None) -> None:
    unknown = [
        block
        for name, expert in experts.items()
        for block in expert["features"]
        if block not in _BLOCKS_BY_EXPERT.get(name, ())
    ]
    unknown += [rule["name"]] if rule and rule["name"] != _RULE_NAME else []
    if unknown:
        raise TopotexError(
            f"the model's components {unknown} are from a newer release: upgrade topotex"
        )


def _is_print_resolution(pixel_size: float | None) -> bool:
    """Format 1 took some files' whole number of dots per inch for their pixel size."""
    if not pixel_size or round(pixel_size, 1) == round(pixel_size):
        return False
    dpi = MICROMETERS_PER_UNIT["inch"] / pixel_size
    return _MIN_PRINT_DPI <= dpi <= _MAX_PRINT_DPI and abs(dpi - round(dpi)) < _DPI_TOLERANCE


def _migrate_format_1(settings: Settings, arrays: Arrays) -> tuple[Settings, Arrays]:
    """Return the equivalent list of one expert, the region expert."""
    additions: Settings = {
        "downsample_factor": 1.0,
        "range_search": {
            "patch_size": 96,
            "patches_per_axis": 4,
            "coarse_grid": [6, 0.25, 4],
            "absolute_jacobian": False,
        },
        "channels": ChannelSelection().serialize(),
        "label_names": {},
        "label_colors": {},
        "held_out_recall": {},
        "experts": [{"name": "region", "features": settings["features"]}],
        "rule": None,
    }
    if _is_print_resolution(settings["pixel_size"]):
        additions["pixel_size"] = None
    return settings | additions, arrays | {
        "region/weights": arrays["weights"],
        "region/biases": arrays["biases"],
        "region/subclass_offsets": arrays["first_looks"],
    }
