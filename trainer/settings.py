"""The Trainer's section of partrec.toml."""

from typing import Annotated

from msgspec import Meta

from ..core.digest import compute_digest
from ..core.settings import Section


class TrainingSettings(Section, frozen=True):
    """How the model is trained."""

    dimensions: Annotated[int, Meta(ge=2, le=1024, description="The embedding dimension.")] = 96
    history_length: Annotated[
        int,
        Meta(
            ge=0,
            le=50,
            description="The number of recent views in a query. "
            "0 is user-by-part matrix factorization.",
        ),
    ] = 12
    user_vectors: Annotated[
        bool, Meta(description="Also learn an embedding for each signed-in user.")
    ] = False
    attributes: Annotated[
        bool, Meta(description="Also embed maker, family, style and part number.")
    ] = True
    directed: Annotated[
        bool, Meta(description="Learn separate context embeddings, for asymmetric scores.")
    ] = True
    ranker: Annotated[
        bool, Meta(description="Train the second stage, if there is enough data for it.")
    ] = True
    temperature: Annotated[
        float, Meta(gt=0, description="Cosine scores are divided by this in the softmax.")
    ] = 0.1
    dropout: Annotated[
        float, Meta(ge=0, lt=1, description="The dropout rate of the query vector in training.")
    ] = 0.1
    learning_rate: Annotated[float, Meta(gt=0, description="For Adagrad.")] = 0.1
    batch_size: Annotated[int, Meta(ge=1, description="Training examples per step.")] = 256
    uniform_negatives: Annotated[
        int, Meta(ge=0, description="Uniform negatives per step, besides the in-batch ones.")
    ] = 512
    correct_sampling: Annotated[
        bool, Meta(description="Apply the logQ correction for popular negatives.")
    ] = True
    averaging: Annotated[
        float, Meta(ge=0, lt=1, description="The decay per round of the weights' moving average.")
    ] = 0.6
    max_steps: Annotated[
        int, Meta(ge=1, description="Stop here even if validation scores are still rising.")
    ] = 40_000
    warm_starts: Annotated[
        int,
        Meta(ge=0, description="Consecutive warm starts before training from scratch."),
    ] = 30
    seed: Annotated[int, Meta(ge=0, description="The same seed and data give the same model.")] = 0

    @property
    def config_hash(self) -> str:
        """A digest of the settings that must be unchanged for a warm start."""
        names = (name for name in self.__struct_fields__ if name != "warm_starts")
        return compute_digest({name: getattr(self, name) for name in names})
