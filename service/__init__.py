"""The prediction service. It never imports torch or `training`.

The names in `__all__` are its whole Python API, described in docs/api.md. All else is private.
"""

from service.errors import AminetError, RefusalError
from service.inference.store.catalog import load_model

__all__ = ["AminetError", "RefusalError", "load_model"]
