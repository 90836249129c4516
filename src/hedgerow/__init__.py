"""Combine forecasts, route traffic and study online learners, with bounds on regret.

Names load on first use, so importing the package costs nothing. They are listed in `__init__.pyi`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if not name.startswith("_")]  # those are for pickles to call
