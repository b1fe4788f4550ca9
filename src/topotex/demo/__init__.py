"""The demo: sample images generated from scikit-image's textures, and a report on them."""
