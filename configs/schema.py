"""Every setting, with its type, limits and meaning. docs/config.md is generated from this file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import field_validator, model_validator

from striate.configs.data_section import Data as Data
from striate.configs.section import (
    Count,
    Digits,
    Place,
    Positive,
    Section,
    Share,
    Strength,
    setting,
)
from striate.configs.tasks import TASKS, Unit, tasks_reading

LENGTH_KEYS = ("epochs", "steps", "minutes", "min_steps")


class Preprocess(Section):
    shard_size: Count = setting(256, "Examples in a TFRecord shard.")
    runner: str = setting("FnApiRunner", "The Beam runner, such as DaskRunner, FlinkRunner or DataflowRunner.")
    options: list[str] = setting([], "Beam's own pipeline options, each as --name=value.")
    staging: Place | None = setting(
        None, "A folder or URL that Beam's workers share, if they cannot see the workspace."
    )


class Features(Section):
    max_gigabytes: Strength = setting(
        20.0, "The disk space for cached features. Whatever does not fit is computed each time it is used."
    )


class Augment(Section):
    pca: Strength = setting(0.1, "The standard deviation of the PCA colour shift's weights. 0 turns it off.")
    scale: tuple[Positive, Positive] = setting((1.0, 1.6), "The range of the random zoom. Above 1 crops, below pads.")
    aspect: float = setting(1.2, "The largest random stretch of width against height.", ge=1, le=4)
    flip: bool = setting(
        True, "Mirror half of the images. Classes named left and right swap. Stereo pairs turn upside down."
    )
    jitter: Share = setting(0.1, "The largest relative change of brightness, contrast and saturation.")
    rotation: float = setting(0.0, "The largest rotation, in degrees.", ge=0, le=180)
    mixup: Strength = setting(0.0, "The alpha of mixup. 0 turns it off.")
    views: int | None = setting(
        None,
        "The views of each image whose transformer features are cached. By default as time allows. 0 is no cache.",
        ge=0,
        le=64,
    )
    generated_objects: int = setting(0, "The most generated objects to put in front of each pair.", ge=0, le=8)

    @field_validator("scale")
    @classmethod
    def _is_ordered(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if scale[0] > scale[1]:
            raise ValueError("the smaller zoom comes first")
        return scale


class Model(Section):
    backbone: str = setting(
        "auto",
        "A name from the backbone table, MODULE:FUNCTION for your own, or `auto`: the best that fits the limits.",
    )
    weights: str = setting(
        "imagenet",
        "`imagenet` (the backbone's pretrained weights), `none`, a .safetensors file, NAME@alias or NAME/version.",
    )
    frozen_stages: int = setting(
        0, "The backbone keeps its loaded weights up to the stride 2 ** this. 5 trains the head only.", ge=0, le=5
    )
    tuned_blocks: Annotated[Literal[0, 3, 6, 12], Digits] | None = setting(
        None, "How many of a pretrained transformer's last blocks learn. By default as time allows, and all on a GPU."
    )
    batch_norm: Literal["auto", "frozen", "train"] = setting(
        "auto", "Whether the backbone's batch statistics move. `auto` freezes them when weights are loaded."
    )
    activation: Literal["relu", "leaky_relu", "prelu", "elu", "tanh", "sigmoid", "maxout"] | None = setting(
        None, "The backbone's activation, in place of its own."
    )
    head: Literal["trained", "softmax", "hinge", "mlp", "knn", "template"] = setting(
        "trained",
        "`trained` learns with the backbone. The others are fitted to its fixed features, with no updates.",
    )
    code_size: int = setting(32, "The numbers that an image is squeezed into.", ge=1, le=4096)
    max_disparity: int | None = setting(
        None, "The search range, in pixels after any shrinking. By default from the data.", ge=8, le=512
    )
    dropout: Share = setting(0.0, "The dropout rate before a classifier's last layer, or on a transformer's maps.")
    decoder: Literal["light", "dilated", "fcn32s", "fcn16s", "fcn8s"] = setting(
        "light", "What turns the pyramid into labels. `light` fuses skips down to stride 4."
    )
    output_stride: Annotated[Literal[8, 16], Digits] = setting(
        8, "The stride that the `dilated` decoder's backbone keeps."
    )
    preset: Literal["lean", "standard"] = setting(
        "lean", "The sizes of Mask R-CNN's pyramid, heads and samples. `standard` has the paper's."
    )
    tile_size: int | None = setting(
        None,
        "Train on tiles of this side, and predict in overlapping ones. 0 is never. By default, as small objects need.",
        ge=0,
        le=2048,
        multiple_of=32,
    )


class Train(Section):
    epochs: Positive | None = setting(None, "The length in passes over the training split.")
    steps: Count | None = setting(None, "The length in updates.")
    minutes: Positive | None = setting(None, "The length in minutes of computing features, training and validation.")
    min_steps: Count | None = setting(None, "A floor under `epochs`, for small data sets.")
    batch_size: Count = setting(32, "Examples in a batch on each device.")
    accumulate: Count = setting(1, "Batches whose gradients are summed into one update.")
    optimizer: Literal["adamw", "sgd"] = setting("adamw", "AdamW, or SGD with momentum.")
    learning_rate: Positive = setting(1e-3, "The peak rate for one batch of `batch_size`.")
    rate_scaling: Literal["auto", "none"] = setting(
        "auto", "How the rate follows more devices and `accumulate`: linearly for SGD, by the root for AdamW."
    )
    backbone_rate: Positive = setting(1.0, "The rate of a loaded backbone, as a multiple of `learning_rate`.")
    momentum: Share = setting(0.9, "SGD's momentum, and AdamW's first beta.")
    weight_decay: Strength = setting(0.0, "Decay of kernels: decoupled for AdamW, added to the gradient for SGD.")
    l1: Strength = setting(0.0, "Adds l1 * sum(abs(w)) over kernels to the objective.")
    l2: Strength = setting(0.0, "Adds l2 * sum(w^2) over kernels to the objective.")
    clip_norm: Positive | None = setting(10.0, "The largest global gradient norm.")
    warmup_steps: int = setting(10, "Updates over which the rate rises to its peak.", ge=0)
    schedule: Literal["cosine", "linear", "step", "constant"] = setting(
        "cosine", "How the rate falls afterwards. `step` divides it by 10 at 2/3 and at 8/9 of the way."
    )
    ema: Share = setting(0.0, "The decay of a moving average of the weights, which is what gets exported. 0 is off.")
    loss: str | None = setting(
        None, "MODULE:FUNCTION of your own `loss(targets, logits)`, in place of the task's.", pattern=r"^[\w.]+:\w+$"
    )
    label_smoothing: Share = setting(0.0, "The probability spread over all classes.")
    class_balance: float = setting(
        0.0,
        "Weighs each class by its share of images, pixels or objects to the minus this power. 0 is off.",
        ge=0,
        le=1,
    )
    dice: Strength = setting(0.0, "The weight of the Dice loss beside cross-entropy.")
    head_warmup: bool = setting(True, "Fit the last layer to a loaded backbone's features before the first update.")
    validations: Count = setting(10, "How often to validate, at most. The best of these checkpoints is kept.")
    val_examples: Count = setting(5000, "The most validation examples to use each time.")
    patience: Count | None = setting(None, "Stop after this many validations without a better score.")
    checkpoint_seconds: Strength = setting(120.0, "The time between checkpoints.")
    strategy: Literal["auto", "one_device", "mirrored", "multi_worker"] = setting(
        "auto",
        "`auto` is `multi_worker` when TF_CONFIG names a cluster, `mirrored` with several GPUs, else one device.",
    )
    stall_seconds: Positive = setting(600.0, "How long workers wait for one another before the job fails.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "`auto` is the fastest for the network on this hardware."
    )
    xla: bool | None = setting(None, "Compile the step with XLA. By default, on GPUs only.")

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if [self.epochs, self.steps, self.minutes].count(None) < 2:
            raise ValueError("give only one of epochs, steps and minutes")
        return self


class Export(Section):
    int8: bool | None = setting(
        None, "Try int8, and keep it if it is faster and as good. By default, for ResNets and transformers."
    )
    int8_tolerance: Share = setting(0.005, "How much of the main metric int8 may lose.")
    flip: bool = setting(False, "Average over the image and its mirror image.")
    crops: bool = setting(False, "Average over the image, its centre and its four corners.")
    triton: bool = setting(False, "Also write a Triton model repository.")


class Gate(Section):
    promote: bool = setting(True, "Make a model that passes the champion. If false, it gets the alias `candidate`.")
    tolerance: Share = setting(
        0.01, "How much worse than the champion, and than earlier ones, a model may be, in its main metric."
    )
    confidence: float = setting(0.8, "How sure the paired bootstrap must be of that.", ge=0.5, lt=1)
    floors: dict[str, float] = setting({}, "The lowest value allowed for each named metric.")
    ceilings: dict[str, float] = setting({}, "The highest value allowed for each named metric, such as an error.")
    class_floors: dict[str, float] = setting(
        {}, "The lowest recall, IoU or AP for each named class. `*` is every class."
    )
    max_latency_ms: Positive | None = setting(None, "The longest median time for one test image.")
    max_megabytes: Positive | None = setting(None, "The largest ONNX file.")


class Tracking(Section):
    uri: str | None = setting(None, "An MLflow tracking URI. By default MLFLOW_TRACKING_URI, else the workspace.")
    tensorboard: bool = setting(False, "Also write the curves as TensorBoard logs, to `tensorboard/` in the workspace.")
    webhook: str | None = setting(
        None, "A URL to post to on failure, promotion or rejection. By default STRIATE_WEBHOOK.", pattern="^https?://"
    )


class Config(Section):
    name: str = setting("model", "The MLflow experiment and registered model.", pattern=r"^\w[\w .-]{0,99}$")
    task: str = setting("classification", "What to learn. Recipes set it.")
    workspace: Place = setting(Path("striate-runs"), "Where artifacts and the default MLflow store live.")
    seed: int = setting(0, "Decides every random choice except the splits.", ge=0, lt=2**31)
    data: Data = Data()
    preprocess: Preprocess = Preprocess()
    features: Features = Features()
    augment: Augment = Augment()
    model: Model = Model()
    train: Train = Train()
    export: Export = Export()
    gate: Gate = Gate()
    tracking: Tracking = Tracking()

    @property
    def unit(self) -> Unit | None:
        return TASKS[self.task].unit

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        if self.task not in TASKS:
            raise ValueError(f"task is {self.task!r}, but must be one of {', '.join(TASKS)}")
        for title, section in self:
            for key, field in type(section).model_fields.items() if isinstance(section, Section) else ():
                readers = tasks_reading(f"{title}.{key}")
                if readers and self.task not in readers and getattr(section, key) != field.default:
                    raise ValueError(f"{title}.{key} applies to {' and '.join(readers)}, not to {self.task}; remove it")
        return self


def fields() -> dict[str, Any]:
    """Every setting's pydantic field, by its dotted key."""
    by_key = {}
    for title, field in Config.model_fields.items():
        if isinstance(field.default, Section):
            by_key.update({f"{title}.{key}": inner for key, inner in type(field.default).model_fields.items()})
        else:
            by_key[title] = field
    return by_key


def dotted(tree: dict[str, Any]) -> dict[str, Any]:
    """Settings by dotted key, from settings by section."""
    flat = {}
    for title, value in tree.items():
        flat.update(
            {f"{title}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {title: value}
        )
    return flat
