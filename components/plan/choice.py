"""What a run is to train."""

from striate.components.core.step_result import StoredModel
from striate.configs.schema import Config
from striate.models.backbones import DEPTH, entry_for


class Choice(StoredModel):
    backbone: str
    image_size: int
    tile_size: int = 0  # a detector's; 0 for whole images
    # These two are a pretrained transformer's.
    tuned_blocks: int | None = None
    views: int | None = None

    def applied_to(self, config: Config) -> Config:
        """The config with nothing left open. Running that again makes the same choice."""
        model = {
            "backbone": self.backbone,
            "tuned_blocks": self.tuned_blocks,
            "tile_size": self.tile_size or config.model.tile_size,
        }
        sections = {"data": {"image_size": self.image_size}, "model": model, "augment": {"views": self.views}}
        return config.model_copy(
            update={title: getattr(config, title).model_copy(update=values) for title, values in sections.items()}
        )

    def describe(self) -> str:
        text = f"{self.backbone} at {self.image_size} pixels"
        if self.tile_size:
            text += f", in tiles of {self.tile_size}"
        if not entry_for(self.backbone).is_transformer or self.tuned_blocks is None:
            return text
        if self.tuned_blocks == DEPTH:
            return f"{text}, with all of its blocks learning"
        blocks = f"its last {self.tuned_blocks} blocks learning" if self.tuned_blocks else "its blocks frozen"
        if not self.views:
            return f"{text}, with {blocks} and nothing cached"
        return f"{text}, with {blocks} and {self.views} view{'s' * (self.views != 1)} of each image"
