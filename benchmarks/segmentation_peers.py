"""Baseline methods for segmentation from scribbles, with near-default settings.

Each is a `FeaturePeer`, or a function of (image, scribbles) that returns labels.
"""

from functools import cache

import numpy as np
from scipy import ndimage
from skimage import color, feature, filters, segmentation, util

_BAND_HEIGHT = 128  # Rows that are classified at a time.
_TOKEN_COMPONENT_COUNT = 32


def assign_nearest_scribble(image, scribbles):
    nearest = ndimage.distance_transform_edt(
        scribbles == 0, return_distances=False, return_indices=True
    )
    return scribbles[tuple(nearest)]


class GrabCutSession:
    """Separate label 1 from label 2, keeping the color models and labels between updates."""

    def __init__(self, image, scribbles):
        import cv2

        cv2.setRNGSeed(0)
        cv2.setNumThreads(1)
        self._image, self._models = _convert_to_rgb(image), np.zeros((2, 1, 65))
        self._trimap = np.full(scribbles.shape, cv2.GC_PR_BGD, np.uint8)
        self.labels = self._iterate_cuts(scribbles, 5, cv2.GC_INIT_WITH_MASK)

    def update_labels(self, scribbles):
        """Run one more iteration, as OpenCV's interactive sample does after a stroke."""
        import cv2

        return self._iterate_cuts(scribbles, 1, cv2.GC_EVAL)

    def _iterate_cuts(self, scribbles, iteration_count, mode):
        import cv2

        self._trimap[scribbles == 1], self._trimap[scribbles == 2] = cv2.GC_FGD, cv2.GC_BGD
        cv2.grabCut(self._image, self._trimap, None, *self._models, iteration_count, mode)
        return np.where(np.isin(self._trimap, (cv2.GC_FGD, cv2.GC_PR_FGD)), 1, 2)


def run_grabcut(image, scribbles):
    return GrabCutSession(image, scribbles).labels


def remove_unscribbled_components(labels, scribbles):
    """Apply the cleanup of topotex's `connected` to the labels 1 (object) and 2 (background)."""
    labels = np.where(scribbles > 0, scribbles, labels)
    components, _ = ndimage.label(labels == 1)
    return np.where(np.isin(components, components[scribbles == 1]), 1, 2)


def run_random_walker(image, scribbles):
    classes, markers = np.unique(scribbles, return_inverse=True)
    class_indices = segmentation.random_walker(
        util.img_as_float(image), markers, mode="bf", channel_axis=_get_channel_axis(image)
    )
    return classes[class_indices]


def run_watershed(image, scribbles):
    gray = color.rgb2gray(_convert_to_rgb(image))
    return segmentation.watershed(filters.sobel(filters.gaussian(gray, 2)), scribbles)


class FeaturePeer:
    """A classifier on features. Subclasses define both, and how to sample the features."""

    def predict(self, classifier, features, shape):
        labels = np.empty(shape, classifier.classes_.dtype)
        for top in range(0, shape[0], _BAND_HEIGHT):
            band = labels[top : top + _BAND_HEIGHT]
            y, x = np.indices(band.shape).reshape(2, -1)
            band.flat = classifier.predict(self.sample_features(features, top + y, x, shape))
        return labels

    def fit(self, features, scribbles):
        rows = [
            self.sample_features(image_features, *np.nonzero(labels), labels.shape)
            for image_features, labels in zip(features, scribbles, strict=True)
        ]
        targets = np.concatenate([labels[labels > 0] for labels in scribbles])
        return self.create_classifier(len(targets)).fit(np.concatenate(rows), targets)

    def bind_image(self, image):
        """Return a function from scribbles to labels, which reuses the image's features."""
        features = self.compute_features(image)

        def segment_image(scribbles):
            labels = self.predict(self.fit([features], [scribbles]), features, scribbles.shape)
            return np.where(scribbles > 0, scribbles, labels)

        return segment_image


class ForestPeer(FeaturePeer):
    """The method of ilastik: scikit-image's multiscale features and a forest of full depth."""

    def compute_features(self, image):
        axis = _get_channel_axis(image)
        return feature.multiscale_basic_features(image, channel_axis=axis, workers=1)

    def create_classifier(self, row_count):
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier(40, max_samples=min(row_count, 2500), random_state=0)

    def sample_features(self, features, y, x, shape):
        return features[y, x]


class DinoPeer(FeaturePeer):
    """DINOv2's patch tokens at full size with logistic regression, after napari-convpaint."""

    def compute_features(self, image):
        import torch

        rows, columns = (round(side / 14) for side in image.shape[:2])
        pixels = (_convert_to_rgb(image) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        batch = torch.from_numpy(pixels).float().permute(2, 0, 1)[None]
        batch = torch.nn.functional.interpolate(batch, (14 * rows, 14 * columns), mode="bilinear")
        with torch.inference_mode():
            tokens = load_network()(batch).last_hidden_state[0, 1:]
        return tokens.reshape(rows, columns, -1).numpy()

    def create_classifier(self, row_count):
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(max_iter=300)

    def sample_features(self, features, y, x, shape):
        return features[y * features.shape[0] // shape[0], x * features.shape[1] // shape[1]]

    def predict(self, classifier, features, shape):
        import cv2

        probabilities = classifier.predict_proba(features.reshape(-1, features.shape[2]))
        probabilities = cv2.resize(probabilities.reshape(*features.shape[:2], -1), shape[::-1])
        return classifier.classes_[probabilities.argmax(axis=2)]


class DinoBankPeer(ForestPeer):
    """DINOv2's interpolated tokens beside the forest's filters (Docherty et al., 2025).

    The tokens are reduced to their principal components at training, and interpolated bilinearly
    where the paper has a learned upsampler. The forest is better on one image and logistic
    regression in transfer, so their probabilities are averaged.
    """

    def create_classifier(self, row_count):
        from sklearn.ensemble import VotingClassifier
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        linear = make_pipeline(StandardScaler(), LogisticRegression(alpha=30, max_iter=300))
        forest = super().create_classifier(row_count)
        return VotingClassifier([("forest", forest), ("linear", linear)], voting="soft")

    def compute_features(self, image):
        return super().compute_features(image), DinoPeer().compute_features(image)

    def fit(self, features, scribbles):
        from sklearn.decomposition import PCA

        features = list(features)
        tokens = np.vstack([grid.reshape(-1, grid.shape[2]) for _, grid in features])
        projection = PCA(min(_TOKEN_COMPONENT_COUNT, len(tokens)), random_state=0).fit(tokens)
        projected = [self._project_tokens(each, projection) for each in features]
        return super().fit(projected, scribbles), projection

    def predict(self, classifier, features, shape):
        ensemble, projection = classifier
        return super().predict(ensemble, self._project_tokens(features, projection), shape)

    def sample_features(self, features, y, x, shape):
        filters, tokens = features
        corners = []
        for indices, size, grid_size in zip((y, x), shape, tokens.shape, strict=False):
            positions = np.clip((indices + 0.5) * grid_size / size - 0.5, 0, grid_size - 1)
            first, fraction = positions.astype(int), np.float32(positions % 1)[:, None]
            corners += [[(first, 1 - fraction), (np.minimum(first + 1, grid_size - 1), fraction)]]
        values = sum(tokens[i, j] * (u * v) for i, u in corners[0] for j, v in corners[1])
        return np.hstack([filters[y, x], values])

    def _project_tokens(self, features, projection):
        filters, tokens = features
        return filters, (tokens - projection.mean_) @ projection.components_.T


@cache
def load_network():
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


def _convert_to_rgb(image):
    return image if image.ndim == 3 else color.gray2rgb(image)


def _get_channel_axis(image):
    return -1 if image.ndim == 3 else None


PEERS = {
    "nearest": assign_nearest_scribble,
    "grabcut": run_grabcut,
    "forest": ForestPeer(),
    "walker": run_random_walker,
    "watershed": run_watershed,
    "dinov2": DinoPeer(),
    "dinov2-bank": DinoBankPeer(),
}
