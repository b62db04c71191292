"""A registered version as a Keras model, with the inputs and outputs of its ONNX file."""

from typing import Any

from striate.components import tasks
from striate.components.export.ensemble import Ensemble
from striate.components.tasks.learner import Learner, Setup, Tensors
from striate.configs.tasks import TASKS
from striate.models.network import Network, named_inputs, serializable


@serializable
class ServedModel(Network):
    """Wraps the trained networks in the exported file's resizing and post-processing."""

    def __init__(self, networks: list[Network], setups: list[str], flip: bool, crops: bool) -> None:
        """`setups` are the networks' `Setup`s as JSON."""
        super().__init__("served")
        self.networks = networks  # several for an ensemble
        self.setups = setups
        self.ensemble = Ensemble([*map(_learner, setups, networks, strict=True)], flip, crops)
        self.built = True

    @property
    def classes(self) -> list[str]:
        return self.ensemble.setup.classes

    def arguments(self) -> dict[str, Any]:
        return {
            "networks": list(self.networks),
            "setups": list(self.setups),
            "flip": self.ensemble.flip,
            "crops": self.ensemble.crops,
        }

    def call(self, inputs: Any) -> Tensors:
        """From RGB [N, H, W, 3], 0 to 255, of any size."""
        return self.ensemble.serve(*named_inputs(inputs, list(TASKS[self.ensemble.setup.task].inputs)))

    def fit(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("A served model is for inference. To fine-tune it, compile and fit its `networks[0]`.")


def _learner(setup_json: str, network: Network) -> Learner:
    setup = Setup.model_validate_json(setup_json)
    return tasks.learner_type(setup.task)(setup, lambda _: network)
