from ._core.errors import TopotexError as TopotexError
from .classification.classifier import TextureClassifier as TextureClassifier
from .classification.transformer import TextureDescriptor as TextureDescriptor
from .features.image.config import feature_names as feature_names
from .features.image.describe import describe as describe
from .features.image.describe import describe_many as describe_many
from .features.image.describe import describe_regions as describe_regions
from .features.region.covariances import region_covariances as region_covariances
from .features.region.geometry import forstner_distance as forstner_distance
from .features.region.geometry import riemannian_mean as riemannian_mean
from .io.image import Image as Image
from .io.image import open_image as open_image
from .io.image import read_image as read_image
from .morphology.superpixels import log_superpixels as log_superpixels
from .morphology.tree import tree_of_shapes as tree_of_shapes
from .search.texture_index import TextureIndex as TextureIndex
from .segmentation.model import SegmentationModel as SegmentationModel
from .segmentation.segmenter import Segmenter as Segmenter
from .segmentation.segmenter import segment as segment
from .workflows.segment_batch import segment_files as segment_files

__version__: str
