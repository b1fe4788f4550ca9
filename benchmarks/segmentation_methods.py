"""One interface to topotex's methods and the peers, for one image and for transfer."""

from functools import partial

import topotex as tx
from benchmarks.segmentation_peers import PEERS, FeaturePeer, remove_unscribbled_components

BACKBONE = "facebook/dinov2-small"
_TOPOTEX_OPTIONS = {
    "covariance": {"method": "covariance"},
    "extended": {},
    "backbone": {"backbone": BACKBONE},
}
METHODS = (*PEERS, *_TOPOTEX_OPTIONS)


def is_trainable(method):
    return method in ("extended", "backbone") or isinstance(PEERS.get(method), FeaturePeer)


def create_segmenter(method, image, connected=False, n_jobs=-1):
    """Return a function from scribbles to labels, with the work that needs no scribbles done."""
    if method in _TOPOTEX_OPTIONS:
        segmenter = tx.Segmenter(image, n_jobs=n_jobs, **_TOPOTEX_OPTIONS[method])
        return lambda scribbles: segmenter.segment(scribbles, connected).labels
    peer = PEERS[method]
    segment = peer.bind_image(image) if isinstance(peer, FeaturePeer) else partial(peer, image)
    if connected:
        return lambda scribbles: remove_unscribbled_components(segment(scribbles), scribbles)
    return segment


def train_model(method, cases, n_jobs=-1):
    """Return a function from an image to labels, trained on the scribbles of `cases`."""
    images, scribbles = [case.image for case in cases], [case.scribbles for case in cases]
    if method in _TOPOTEX_OPTIONS:
        model = tx.SegmentationModel(**_TOPOTEX_OPTIONS[method])
        return partial(model.fit(images, scribbles, n_jobs=n_jobs).predict, n_jobs=n_jobs)
    peer = PEERS[method]
    classifier = peer.fit(map(peer.compute_features, images), scribbles)
    return lambda image: peer.predict(classifier, peer.compute_features(image), image.shape[:2])
