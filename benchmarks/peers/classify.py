"""An ImageNet network fine-tuned at 160 pixels on DATA/train, and scored on DATA/test."""

import itertools

import harness
import torch
from harness import ARGS
from PIL import Image
from torchvision import datasets, transforms

SIDE = 160
to_input = [transforms.ToTensor(), transforms.Normalize(harness.MEAN, harness.STD)]
shaken = transforms.Compose(
    [transforms.RandomResizedCrop(SIDE, (0.35, 1)), transforms.RandomHorizontalFlip(), *to_input]
)
centred = transforms.Compose([transforms.Resize(int(1.14 * SIDE)), transforms.CenterCrop(SIDE), *to_input])
photos = datasets.ImageFolder(ARGS.data / "train", shaken)
model = harness.backbone(3, num_classes=len(photos.classes)).to(memory_format=torch.channels_last)
learning = [weight for weight in model.parameters() if weight.requires_grad]


def logits(images):
    with harness.fastest_precision():
        return model(images.contiguous(memory_format=torch.channels_last)).float()


loader = torch.utils.data.DataLoader(photos, 32, shuffle=True, drop_last=True)
training = harness.train(
    torch.optim.AdamW(learning, 1e-3, fused=True) if ARGS.borrow else torch.optim.SGD(learning, 0.01, 0.9, 0, 1e-4),
    harness.cosine,
    itertools.chain.from_iterable(itertools.repeat(loader)),
    lambda batch: torch.nn.functional.cross_entropy(logits(batch[0]), batch[1]),
)
model.eval()
paths, truth = zip(*datasets.ImageFolder(ARGS.data / "test").samples, strict=True)
found, milliseconds = harness.predictions(
    lambda path: int(logits(centred(Image.open(path).convert("RGB"))[None]).argmax()), paths
)
harness.report(training, (torch.tensor(found) == torch.tensor(truth)).float().mean(), milliseconds)
