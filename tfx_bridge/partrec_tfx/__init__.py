"""partrec's steps as TFX components.

tfx needs an older Python than partrec does, so their only interface is the `partrec` command.
"""

from .workspace import Workspace

__all__ = ["Workspace"]
