"""A store over HTTP."""

from hedgerow.live.service.app import create_app

__all__ = ["create_app"]
