"""The cells of matrix.py. Each differs in one way from a few plain pipelines.

Those are shuffled batches of 32 rows: of a float array, of short texts, or of JPEGs that are
cropped to 128², flipped and normalised.
"""

from cells import access, batching, images, tables

CELLS = {**images.CELLS, **tables.CELLS, **batching.CELLS, **access.CELLS}
