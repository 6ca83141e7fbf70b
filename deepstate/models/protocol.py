from deepstate.models.model import Model

__all__ = ["Model"]
