"""Nearest-neighbor defect detectors on pretrained features. Each takes uint8 images."""

from functools import cache

import numpy as np
import PIL.Image
from scipy import ndimage

MAX_PIXEL_COUNT = 160_000  # Larger images are reduced to this.

_MAP_SIGMA = 4  # Pixels.
_QUERY_CHUNK_SIZE = 512


def _prepare_batch(image, side_multiple):
    import torch

    zoom = min(np.sqrt(MAX_PIXEL_COUNT / image.shape[0] / image.shape[1]), 1)
    size = [side_multiple * round(zoom * side / side_multiple) for side in image.shape[1::-1]]
    resized = PIL.Image.fromarray(image).convert("RGB").resize(size, PIL.Image.Resampling.BICUBIC)
    pixels = (np.asarray(resized) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


@cache
def _load_resnet_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


@cache
def _load_dinov2():
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


def _run_resnet(batch):
    """Return the outputs of ResNet-18's layers 2 and 3."""
    from torch.nn import functional

    weights = _load_resnet_weights()

    def apply_convolution(values, name, norm_name, stride=1):
        kernel = weights[f"{name}.weight"]
        keys = ("running_mean", "running_var", "weight", "bias")
        values = functional.conv2d(values, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(values, *(weights[f"{norm_name}.{key}"] for key in keys))

    values = functional.max_pool2d(apply_convolution(batch, "conv1", "bn1", 2).relu(), 3, 2, 1)
    outputs = []
    for layer, block in np.ndindex(3, 2):
        name, stride = f"layer{layer + 1}.{block}", 2 if layer and not block else 1
        residual = apply_convolution(values, f"{name}.conv1", f"{name}.bn1", stride).relu()
        residual = apply_convolution(residual, f"{name}.conv2", f"{name}.bn2")
        if stride == 2:
            values = apply_convolution(values, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        values = (values + residual).relu()
        outputs.append(values)
    return outputs[3], outputs[5]


class NearestNeighborDetector:
    """Scores a patch by its distance to the nearest row of `memory`."""

    def fit(self, images):
        grids = map(self.compute_features, images)
        rows = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
        return self.set_memory(self.select_memory(rows))

    def set_memory(self, memory):
        self.memory, self.half_norms = memory, np.vecdot(memory, memory) / 2
        return self

    def select_memory(self, rows):
        return rows

    def compute_map_and_score(self, image):
        """Return the map, and the image score by each of three published rules.

        They are the highest distance (PatchCore), the mean of the highest 1% of squared distances
        (AnomalyDINO), and the maximum of the smoothed map (PaDiM).
        """
        grid = self.compute_features(image)
        rows = grid.reshape(-1, grid.shape[2])
        chunks = np.array_split(rows, -(-len(rows) // _QUERY_CHUNK_SIZE))
        nearest = np.concatenate([(self.half_norms - c @ self.memory.T).min(1) for c in chunks])
        distances = np.sqrt(np.maximum(np.vecdot(rows, rows) + 2 * nearest, 0))
        coarse = PIL.Image.fromarray(distances.reshape(grid.shape[:2]))
        resized = np.asarray(coarse.resize(image.shape[1::-1], PIL.Image.Resampling.BILINEAR))
        anomaly_map = ndimage.gaussian_filter(resized, _MAP_SIGMA)
        highest = np.sort(distances)[-max(len(distances) // 100, 1) :]
        return anomaly_map, (highest[-1], np.mean(highest**2), anomaly_map.max())


class PatchCore(NearestNeighborDetector):
    """Roth et al. 2022, with ResNet-18's layers 2 and 3 and a greedy coreset."""

    coreset_size = 10_000
    projection_size = 64

    def compute_features(self, image):
        import torch
        from torch.nn import functional

        with torch.inference_mode():
            layers = _run_resnet(_prepare_batch(image, 1))
            fine, coarse = (functional.avg_pool2d(layer, 3, 1, 1) for layer in layers)
            coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
            return torch.cat([fine, coarse], 1)[0].permute(1, 2, 0).contiguous().numpy()

    def select_memory(self, rows):
        projection = np.random.default_rng(0).normal(size=(rows.shape[1], self.projection_size))
        points = rows @ projection.astype(np.float32)
        norms, selected = np.vecdot(points, points), [0]
        squares = np.full(len(rows), np.inf, np.float32)
        while len(selected) < min(self.coreset_size, len(rows)):
            last = selected[-1]
            np.minimum(squares, norms - 2 * (points @ points[last]) + norms[last], out=squares)
            selected.append(squares.argmax())
        return rows[selected]


class AnomalyDino(NearestNeighborDetector):
    """Damm et al. 2025: cosine distance to every good patch token of DINOv2-small."""

    patch_size = 14

    def compute_features(self, image):
        import torch

        batch = _prepare_batch(image, self.patch_size)
        with torch.inference_mode():
            tokens = _load_dinov2()(batch).last_hidden_state[0, 1:].numpy()
        tokens = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
        return tokens.reshape(batch.shape[2] // self.patch_size, -1, tokens.shape[1])
