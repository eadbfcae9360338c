"""The frameworks that batches can go to. Each is imported only when it is asked for."""

from batchline.loader.frameworks.base import Framework, NumPy
from batchline.loader.frameworks.dlpack import Paddle, TensorFlow
from batchline.loader.frameworks.jax import Jax
from batchline.loader.frameworks.torch import Torch

__all__ = ["FRAMEWORKS", "Framework"]

FRAMEWORKS: dict[str, type[Framework]] = {
    "numpy": NumPy,
    "torch": Torch,
    "jax": Jax,
    "tensorflow": TensorFlow,
    "paddle": Paddle,
}
