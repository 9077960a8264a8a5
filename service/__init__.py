"""The prediction service. It never imports torch or `training`.

The names in `__all__` are its whole Python API, described in docs/api.md. All else is private.
"""

from aminet.errors import AminetError, RefusalError
from aminet.model.store import load_model

__all__ = ["AminetError", "RefusalError", "load_model"]
