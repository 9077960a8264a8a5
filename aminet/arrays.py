"""NumPy's arrays, as annotations name them."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
