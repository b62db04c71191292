# Trains ResNet-20 from scratch on many small images, of which an ImageNet network would make little.
#   striate run small_images data.path=icons/ data.image_size=28
extends: classify
name: small_images
data:
  image_size: 32
  val_share: 0.05
augment:
  scale: [0.92, 1.12]
  aspect: 1
  jitter: 0
model:
  backbone: resnet20
  weights: none
  dropout: 0
train:
  epochs: 10
  min_steps: 1000
  batch_size: 64
  learning_rate: 1e-2
  weight_decay: 0.1
  label_smoothing: 0.1
  warmup_steps: 100
  schedule: linear
  validations: 4
